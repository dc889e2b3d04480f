"""Getting in: the key, a path prefix, the keyboard, a phone, and /docs."""

import json

import pytest
from selenium.webdriver.common.keys import Keys

from api.console.repository import HOSTILE, KEY

pytestmark = pytest.mark.system

FOCUSED = "return document.activeElement.textContent"
# The lowest contrast between any shown text and the colour behind it, as WCAG measures it.
CONTRAST = """
const light = (colour) => colour.match(/[\\d.]+/g).slice(0, 3).map((c) => ((c / 255 + 0.055) / 1.055) ** 2.4)
  .reduce((sum, c, i) => sum + c * [0.2126, 0.7152, 0.0722][i], 0.05);
const behind = (e) => getComputedStyle(e).backgroundColor === "rgba(0, 0, 0, 0)"
  ? behind(e.parentElement) : getComputedStyle(e).backgroundColor;
const ratios = [...document.querySelectorAll("body *")]
  .filter((e) => e.checkVisibility() && [...e.childNodes].some((node) => node.data?.trim()))
  .map((e) => light(getComputedStyle(e).color) / light(behind(e)));
return [light(behind(document.body)), Math.min(...ratios.map((ratio) => Math.max(ratio, 1 / ratio)))];
"""


def tab_to(page, text):
    for _ in range(40):
        page.press(Keys.TAB)
        if page.script(FOCUSED).startswith(text):
            return
    pytest.fail(f"Tab never reached {text!r}")


def test_the_keyboard_alone_gives_the_key_and_runs_a_model(browser, proxy):
    browser.expected = ["/models .* 401"]
    browser.visit(proxy.url, "/")
    browser.script("sessionStorage.clear()")
    browser.driver.refresh()
    browser.sees("#key-prompt")
    assert browser.texts("#key-refused, nav") == []
    browser.press("wrong-ключ", Keys.ENTER)
    browser.sees("#key-refused")
    browser.press(KEY, Keys.ENTER)
    browser.sees("#connection", "Live")

    tab_to(browser, "scale")
    browser.press(Keys.ENTER)
    browser.sees("textarea", '"scale"')
    assert browser.script(FOCUSED).startswith("scale")
    tab_to(browser, "Run")
    browser.press(Keys.ENTER)
    assert browser.outcome().startswith("version 2")
    tab_to(browser, "JSON")
    browser.press(Keys.SPACE)
    assert json.loads(browser.sees(".stage pre"))["model"] == "scale"


def test_the_key_outlasts_a_reload_until_it_is_forgotten(page):
    page.expected = ["/models .* 401"]
    page.driver.refresh()
    page.sees("nav", "scale")
    page.click("Forget key")
    page.sees("#key-prompt")
    assert page.script("return sessionStorage.length + localStorage.length") == 0


def test_a_prefix_without_its_slash_still_leads_to_the_console(browser, proxy):
    browser.visit(proxy.url, "#model=scale")
    browser.sees("#key-prompt, nav")
    assert browser.driver.current_url == f"{proxy.url}/#model=scale"
    # Before it moves on, the browser fetches ahead from outside the prefix, though from the same host.
    browser.root, browser.expected = proxy.url.rpartition("/team")[0], ["/team/static/", "/models .* 401"]


@pytest.mark.parametrize(("scheme", "is_light"), [("light", True), ("dark", False)])
def test_a_phone_needs_no_sideways_scroll_and_text_is_legible(page, scheme, is_light):
    page.emulate(320, 640, scheme)
    for model in ("broken", HOSTILE, "ocr", "mood"):
        page.show(model)
        if model != "broken":
            page.run()
            page.click("Copy as curl")
        assert (
            page.script("const root = document.documentElement; return root.scrollWidth - root.clientWidth")
            == 0
        )
        background, contrast = page.script(CONTRAST)
        assert (background > 0.5) == is_light
        assert contrast >= 4.5


def test_the_browser_refuses_another_host(page, keyed):
    page.expected = ["Content Security Policy"]
    fetch = "return fetch(arguments[0], {mode: 'no-cors'}).then(() => 'fetched', () => 'refused')"
    assert page.script(fetch, f"{keyed.url}/healthz") == "refused"


def test_docs_run_an_example_of_a_served_model_once_the_key_is_given(browser, proxy):
    browser.visit(proxy.url, "/docs")
    browser.script("sessionStorage.clear()")
    browser.driver.refresh()
    browser.click("Authorize")
    browser.find(".modal-ux input").send_keys(KEY, Keys.ENTER)
    browser.click("Close")
    browser.find(".opblock-summary-path[data-path='/embed']").click()
    browser.sees(".examples-select", "embedder")
    browser.click("Try it out")
    browser.click("Execute")
    assert '"embedding"' in browser.sees(".live-responses-table .highlight-code")
    assert browser.sees(".request-url pre").startswith(f"{proxy.url}/embed")
