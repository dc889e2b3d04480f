"""The `oarlock` command as a fixture."""

import json
import logging
import sys
from dataclasses import dataclass

import pytest

from oarlock import cli


@dataclass
class Ran:
    status: int
    out: str
    err: str

    @property
    def json(self):
        def refuse(token):
            raise AssertionError(f"{token} is not JSON")

        return json.loads(self.out, parse_constant=refuse)


@pytest.fixture
def oarlock(tmp_path, tmp_path_factory, monkeypatch, capsys):
    """`oarlock("verify", path)`: the command's entry point in this process, with real workers."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OARLOCK_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.delenv("OARLOCK_API_KEY", raising=False)
    monkeypatch.setattr("oarlock.cli.running.configure_logs", lambda *_: None)
    monkeypatch.setattr(logging.getLogger("oarlock.serving.registry.entry"), "filters", [])

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["oarlock", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            cli.main()
        ran = Ran(ended.value.code, *capsys.readouterr())
        print(ran.out, ran.err)  # pytest shows it for a test that failed.
        return ran

    return run
