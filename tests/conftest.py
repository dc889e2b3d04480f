import os

import pytest
from hypothesis import HealthCheck, settings

from support.server import MODELS, ROOT, Server

pytest_plugins = ["support.commands", "support.echo_models", "support.plain_models"]

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# Each server gets an empty cache folder, and would otherwise compile the sparse kernels again.
os.environ.setdefault("NUMBA_CACHE_DIR", str(ROOT / ".pytest_cache" / "numba"))

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def examples():
    """One server on the shipped models, for every test that changes nothing in it."""
    with Server(MODELS) as server:
        yield server
