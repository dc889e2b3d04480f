import re

import pytest

from deploy.shipped import ROOT
from oarlock.settings import Settings

FILES = [
    "Dockerfile",
    "docker-compose.yml",
    "deploy/kserve/serving-runtime.yaml",
    "deploy/kubernetes/base/deployment.yaml",
    "deploy/kubernetes/overlays/s3/deployment.yaml",
]


@pytest.mark.parametrize("file", FILES)
def test_every_variable_is_a_setting(file):
    """The server ignores unknown variables, so a misspelt or renamed one would do nothing, unnoticed."""
    used = {name.lower() for name in re.findall(r"\bOARLOCK_(\w+)", (ROOT / file).read_text())}

    assert used
    assert used <= Settings.model_fields.keys()
