"""The routes of the two pages, without a browser."""

import httpx
import pytest


@pytest.mark.parametrize(
    ("path", "kind"),
    [
        ("/", "text/html"),
        ("/docs", "text/html"),
        ("/favicon.ico", "image/svg+xml"),
        ("/static/data/worker.js", "javascript"),
        ("/static/swagger-ui-bundle.js", "javascript"),
    ],
)
def test_files_need_no_key_and_allow_no_other_host(keyed, path, kind):
    with httpx.Client(base_url=keyed.url, trust_env=False) as http:
        response = http.get(path)
        assert http.get(path, headers={"if-none-match": response.headers["etag"]}).status_code == 304
    assert kind in response.headers["content-type"]
    policy = dict(rule.split(" ", 1) for rule in response.headers["content-security-policy"].split("; "))
    sources = {source for rule in policy.values() for source in rule.split() if "sha256-" not in source}
    assert policy["default-src"] == "'none'"
    assert sources <= {"'none'", "'self'", "data:", "blob:"}


@pytest.mark.parametrize("name", ["missing.js", "styles", "", "%2e%2e/routes.py", "%00", "x" * 300])
def test_what_is_not_a_static_file_is_not_found(keyed, name):
    response = keyed.http.get(f"/static/{name}")
    assert (response.status_code, response.json()["code"]) == (404, "not_found")
