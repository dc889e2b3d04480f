"""The routes of the two pages, without a browser."""

from urllib.parse import quote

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


def examples_in(server):
    """The path and body of each example in the OpenAPI document."""
    for path, methods in server.http.get("/openapi.json").json()["paths"].items():
        operation = methods.get("post", {})
        names = {each["name"]: each.get("example") for each in operation.get("parameters", ())}
        content = operation.get("requestBody", {}).get("content", {}).get("application/json", {})
        for example in content.get("examples", {}).values():
            yield (
                path,
                path.format(**{key: quote(name or "") for key, name in names.items()}),
                example["value"],
            )


def test_every_example_runs_on_the_models_that_are_served(keyed, examples):
    paths = set()
    for server in (keyed, examples):
        for path, filled, body in examples_in(server):
            reply = server.http.post(filled, json=body)
            assert reply.status_code == 200, (filled, reply.text)
            paths.add(path)
    assert paths == {
        *("/predict", "/classify", "/detect", "/segment", "/ocr", "/embed", "/entities"),
        *(f"/tei/{{name}}/{action}" for action in ("embed", "embed_sparse", "rerank", "predict")),
        *("/v1/embeddings", "/v1/rerank", "/v2/rerank", "/paddlex/{name}/ocr"),
        *("/v2/models/{name}/infer", "/v2/models/{name}/versions/{version}/infer"),
    }


@pytest.mark.parametrize("headers", [{}, {"authorization": "Bearer wrong"}])
def test_without_the_key_the_document_names_no_model(keyed, headers):
    assert "reranker" in keyed.http.get("/openapi.json").text
    text = httpx.get(f"{keyed.url}/openapi.json", headers=headers, trust_env=False).text
    assert "/predict" in text
    assert [
        name for name in ("scale", "reranker", "mood", "super-resolution", "#/$defs") if name in text
    ] == []
