"""Programs that pip does not install. `.ci/tools` installs them."""

import os
import shutil

import pytest


def require(name):
    """The program's path. Without it the test is skipped, except in CI, where it fails."""
    path = shutil.which(name, path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
    if path is None:
        give_up = pytest.fail if os.environ.get("OARLOCK_TEST_SYSTEM") == "1" else pytest.skip
        give_up(f"{name} is not installed; .ci/tools installs it")
    return path
