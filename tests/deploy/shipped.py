"""The deployment files, and the programs that read them."""

import json
import subprocess
from pathlib import Path

import yaml

from support.programs import require

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
ALERTS = yaml.safe_load((DEPLOY / "prometheus/alerts.yml").read_text())
DASHBOARD = json.loads((DEPLOY / "grafana/dashboards/oarlock.json").read_text())


def output_of(program, *arguments, env=None):
    done = subprocess.run([require(program), *arguments], cwd=ROOT, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
