"""Runs the code that the console offers for a request."""

import json
import os
import subprocess
import sys

from api.console.repository import KEY
from support.programs import require
from support.server import ROOT


def run_copies(page, folder):
    """The reply to the copied curl command, and what the copied Python program prints."""
    require("curl")
    environment = os.environ | {"OARLOCK_API_KEY": KEY, "no_proxy": "*", "PYTHONPATH": str(ROOT / "service")}
    printed = []
    for language, runner in (("curl", "sh"), ("Python", sys.executable)):
        page.click(f"Copy as {language}")
        page.sees(".snippet [role=status]", "Copied")
        code = page.sees(f".snippet pre[aria-label={language}]")
        assert KEY not in code
        printed.append(subprocess.check_output([runner], input=code, cwd=folder, env=environment, text=True))
    return json.loads(printed[0] or "null"), printed[1]
