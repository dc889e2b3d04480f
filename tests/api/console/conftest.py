import re

import pytest

from api.console import repository
from api.console.browser import Browser
from api.console.prefix_proxy import PrefixProxy
from support.server import Server


@pytest.fixture(scope="package")
def chromium():
    browser = Browser()
    yield browser
    browser.driver.quit()


@pytest.fixture(scope="package")
def folder(tmp_path_factory):
    return repository.build(tmp_path_factory.mktemp("console"))


@pytest.fixture(scope="package")
def keyed(folder):
    key = {"headers": {"authorization": f"Bearer {repository.KEY}"}}
    with Server(folder, "--poll-seconds", 0.1, env={"OARLOCK_API_KEY": repository.KEY}, http=key) as server:
        yield server


@pytest.fixture(scope="package")
def proxy(keyed):
    with PrefixProxy(keyed.url) as proxy:
        yield proxy


@pytest.fixture
def browser(chromium):
    """A test fails if its page asks for a URL outside `root`, or logs what `expected` does not match."""
    chromium.expected = []
    yield chromium
    chromium.emulate()
    errors = [line for line in chromium.errors() if not any(re.search(p, line) for p in chromium.expected)]
    strays = [url for url in chromium.requested() if not url.startswith(chromium.root)]
    assert errors == []
    assert strays == []


@pytest.fixture
def page(browser, proxy):
    """The console on the keyed server, behind the prefix, with the key given."""
    if browser.visit(proxy.url) and browser.sees("#key-prompt, nav").count("needs a key"):
        browser.press(repository.KEY, "\n")
        browser.sees("nav")
        browser.errors()
    yield browser
    proxy.canned.clear()


@pytest.fixture
def shipped(browser, examples):
    """The console on the models that ship."""
    browser.visit(examples.url)
    return browser
