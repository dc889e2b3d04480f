"""Oarlock: a model server for Paddle and ONNX models."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from oarlock.version import VERSION as __version__  # noqa: N811

if TYPE_CHECKING:
    from oarlock.api.app import create_app
    from oarlock.client import AsyncClient, Client
    from oarlock.errors import OarlockError
    from oarlock.settings import Settings
    from oarlock.spec.tensors import Coo

__all__ = ["AsyncClient", "Client", "Coo", "OarlockError", "Settings", "__version__", "create_app"]

# Imported on first use, so that workers and clients do not pay for the web framework.
_HOMES = {
    "AsyncClient": "client",
    "Client": "client",
    "Coo": "spec.tensors",
    "OarlockError": "errors",
    "Settings": "settings",
    "create_app": "api.app",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'oarlock' has no attribute {name!r}")
    return getattr(import_module(f"oarlock.{_HOMES[name]}"), name)
