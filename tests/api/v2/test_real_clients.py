"""Unmodified clients, in an environment of their own: they hold protobuf below the server's release."""

import os
import subprocess
from pathlib import Path

import pytest

from api.v2.rig import ADMIN_KEY, grpc_address
from support.downloads import environment
from support.server import ROOT

CHECKS = Path(__file__).with_name("real_clients")

pytestmark = pytest.mark.timeout(900)  # The first run installs the clients.


@pytest.fixture(scope="module")
def clients_python():
    lines = (CHECKS / "requirements.txt").read_text().splitlines()
    return environment(*filter(None, (line.partition("#")[0].strip() for line in lines)))


# A process each, because Triton's and KServe's gRPC stubs cannot be imported together.
@pytest.mark.parametrize("files", [("triton_checks.py", "descriptor_checks.py"), ("kserve_checks.py",)])
def test_the_clients_pass_their_checks(server, clients_python, files):
    variables = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    variables |= {"PYTHONPATH": str(ROOT / "service"), "ADMIN_KEY": ADMIN_KEY}
    variables |= {"HTTP_ADDRESS": f"127.0.0.1:{server.port}", "GRPC_ADDRESS": grpc_address(server)}
    options = ["-q", "-c", os.devnull, "--noconftest", "-p", "no:cacheprovider", "--rootdir", "."]
    done = subprocess.run(
        [clients_python, "-m", "pytest", *options, *files], cwd=CHECKS, env=variables, capture_output=True
    )
    print(done.stdout.decode(), done.stderr.decode())
    assert done.returncode == 0
