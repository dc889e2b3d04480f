"""Which software this is. What the cache keeps of one release says nothing about another."""

import hashlib
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

_PACKAGES = (
    "onnxruntime onnxruntime-gpu paddlepaddle paddlepaddle-gpu openvino paddle2onnx onnx onnx-ir "
    "numpy scipy numba pillow opencv-python-headless tokenizers"
)


@cache
def package_versions() -> dict[str, str]:
    """The versions of the installed packages that an answer depends on."""
    found = {}
    for package in _PACKAGES.split():
        with suppress(PackageNotFoundError):
            found[package] = version(package)
    return found


@cache
def software_key() -> str:
    """Oarlock's own source counts, since it is often installed from a checkout."""
    key = hashlib.sha256(repr(package_versions()).encode())
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        key.update(path.read_bytes())
    return key.hexdigest()
