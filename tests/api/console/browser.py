"""Headless Chromium, with the few verbs that the console's tests need."""

import base64
import io
import json
import os
from urllib.parse import urlencode

import numpy as np
from PIL import Image
from selenium import webdriver
from selenium.webdriver.common.action_chains import ActionChains
from selenium.webdriver.common.by import By

from support.programs import require
from support.server import wait_for

_FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--disable-dev-shm-usage",
    "--no-first-run",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
]


class Browser:
    def __init__(self):
        options = webdriver.ChromeOptions()
        options.binary_location = require("chromium")
        for flag in _FLAGS + (["--no-sandbox"] if os.geteuid() == 0 else []):
            options.add_argument(flag)
        options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
        self.driver = webdriver.Chrome(options, webdriver.ChromeService(require("chromedriver")))
        self.script = self.driver.execute_script
        self.root = None
        self.emulate()

    def visit(self, root, path=None):
        """Whether it loaded a page. Without a path, a console that is open already is kept."""
        if path is None and self.root == root and self.texts("nav"):
            return False
        self.driver.get("about:blank")
        self.errors()
        self.requested()
        self.root = root
        self.driver.get(root + ("/" if path is None else path))
        return True

    def emulate(self, width=1440, height=1000, scheme="light"):
        screen = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})

    def show(self, model, **place):
        """Goes to a model within the page, as a link does."""
        self.script("location.hash = arguments[0]", urlencode({"model": model, **place}))
        self.until(lambda: self.texts("#facts h1") == [model], f"the page of {model}")

    def until(self, condition, what):
        return wait_for(condition, what, seconds=30)

    def texts(self, selector):
        """Of the elements that are shown."""
        return self.script(
            "return [...document.querySelectorAll(arguments[0])]"
            ".filter(e => e.checkVisibility())"
            ".map(e => e.matches('textarea') ? e.value : e.textContent)",
            selector,
        )

    def sees(self, selector, text=""):
        """Waits for a shown element that holds the text, and gives all of its text."""
        found = self.until(
            lambda: [shown for shown in self.texts(selector) if text in shown], f"{text!r} in {selector}"
        )
        return found[0]

    def find(self, selector):
        return self.until(lambda: self.driver.find_elements(By.CSS_SELECTOR, selector), selector)[0]

    def click(self, label):
        path = f"//button[normalize-space() = '{label}' and not(@disabled)]"
        self.sees("button:enabled", label)
        self.driver.find_element(By.XPATH, path).click()

    def press(self, *keys):
        ActionChains(self.driver).send_keys(*keys).perform()

    def write_request(self, body):
        self.click("Example")
        self.type(body if isinstance(body, str) else json.dumps(body))

    def run(self):
        """Sends the request, and gives the line that sums up how it went."""
        self.click("Run")
        return self.outcome()

    def outcome(self):
        self.find(".result:not([aria-busy]) > :not(.empty)")
        return self.sees(".head [role=status]")

    def drop(self, *files):
        """A drag from the desktop, through the browser's own input pipeline."""
        self.sees(".editor")
        data = {"items": [], "files": list(map(str, files)), "dragOperationsMask": 1}
        for step in ("dragEnter", "dragOver", "drop"):
            self.driver.execute_cdp_cmd(
                "Input.dispatchDragEvent", {"type": step, "x": 200, "y": 200, "data": data}
            )
        self.sees(".editor", files[0].name if len(files) == 1 else "")

    def type(self, text, selector="textarea"):
        """In place of what the field holds, as a paste does."""
        self.sees(selector)
        self.script("arguments[0].focus(); arguments[0].select()", self.find(selector))
        self.driver.execute_cdp_cmd("Input.insertText", {"text": text})

    def view(self):
        return self.sees(".result [aria-pressed=true]")

    def pixels(self, selector):
        """Of a canvas, in RGBA."""
        address = self.script("return arguments[0].toDataURL()", self.find(selector))
        return np.array(Image.open(io.BytesIO(base64.b64decode(address.partition(",")[2]))).convert("RGBA"))

    def errors(self):
        """What the browser has logged as a warning or worse since the last call."""
        entries = self.driver.get_log("browser")
        return [entry["message"] for entry in entries if entry["level"] in ("WARNING", "SEVERE")]

    def requested(self):
        """The URLs asked for over the network since the last call."""
        events = [json.loads(entry["message"])["message"] for entry in self.driver.get_log("performance")]
        sent = [event["params"] for event in events if event["method"] == "Network.requestWillBeSent"]
        urls = [params["request"]["url"] for params in sent]
        return [url for url in urls if not url.startswith(("data:", "blob:", "about:", "chrome"))]
