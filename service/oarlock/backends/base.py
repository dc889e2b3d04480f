"""The seam between a worker and a runtime: load, describe, run.

A back end is a module with `load(spec: LoadSpec) -> Backend`. It raises `LoadError` for a file that it
cannot load and for a setting that it cannot honour. It uses the file's own tensor names throughout.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

from oarlock.errors import LoadError
from oarlock.spec.description import Description
from oarlock.spec.manifest import Manifest
from oarlock.spec.tensors import Outputs, Tensors

CUSTOM_OPS_ADVICE = (
    "for a custom op, put its library in the model's folder, name it under `custom_ops:` in model.yaml, "
    "and serve with --allow-code"
)


@dataclass(frozen=True, slots=True)
class ModelFiles:
    format: Literal["onnx", "paddle-json", "paddle-legacy"]
    graph: Path
    params: Path | None = None
    """Paddle's combined weights. None when there are none, or each is a file beside `graph`."""

    @property
    def backend(self) -> str:
        return self.format.partition("-")[0]


@dataclass(frozen=True, slots=True)
class LoadSpec:
    files: ModelFiles
    manifest: Manifest
    cache_dir: Path
    """The server's cache. It outlives the server, and other workers and servers share it."""
    threads: int = 1
    instance: int = 0
    libraries: tuple[Path, ...] = ()
    """The files that `custom_ops` names."""
    simplified: bool = False
    """Whether ONNX Runtime gets the simplified graph, with the file's own behind it."""
    known: Description | None = None
    """What the file's own runtime said of it at an earlier load, which spares reading it again."""


class Backend(Protocol):
    def describe(self) -> Description:
        """Asked after loading and again after the first runs, which may have taken a fallback."""

    def run(self, inputs: Tensors, beside: bool = False) -> Outputs:
        """Run checked inputs and return every output, in arrays that no later run overwrites.

        A dense input arrives as an array, which may be read-only. A sparse input arrives as a `Coo` with
        sorted, unique, in-range int64 indices, and `shape[0]` samples, as may one that `stays_sparse`.
        `InvalidInput` and `TooLarge` reach the caller as they are, and any other exception as a `ModelError`.

        Where the description has `side_by_side`, runs with `beside` may come from several threads at once,
        and each should keep to its own thread. Any other run is alone, and may use all of `spec.threads`.
        """


def choose_gpu(spec: LoadSpec, visible: int, why_none: str) -> int | None:
    """The GPU for this instance, or None for the CPU. Instances spread unless `device` names one."""
    device = spec.manifest.device
    if device == "cpu" or (device == "auto" and not visible):
        return None
    if not visible:
        raise LoadError(f"device: {device} cannot be honoured: {why_none}.")
    _, _, number = device.partition(":")
    if not number:
        return spec.instance % visible
    if int(number) >= visible:
        raise LoadError(f"device: {device} cannot be honoured: only {visible} GPU(s) are visible.")
    return int(number)
