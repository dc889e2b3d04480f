"""Which runtimes there are, and which of them runs a model. It imports none until it is asked to load."""

from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from importlib.util import find_spec

from oarlock.backends import converter
from oarlock.backends.base import Backend, LoadSpec, ModelFiles
from oarlock.backends.onnx.simplified import simplified
from oarlock.backends.stand_in import StandIn
from oarlock.errors import LoadError
from oarlock.spec.manifest import Golden, Manifest


@dataclass(frozen=True, slots=True)
class Runtime:
    folder: str
    """Its back end, in this package."""
    formats: tuple[str, ...]
    """What it reads without the converter."""


# Each is named after the module that it imports. One that is optional has an extra of that name.
RUNTIMES = {
    "paddle": Runtime("paddle", ("paddle-json", "paddle-legacy")),
    "onnxruntime": Runtime("onnx", ("onnx",)),
    "openvino": Runtime("openvino", ("onnx", "paddle-legacy")),
}


def own_runtime(files: ModelFiles) -> str:
    return next(name for name, runtime in RUNTIMES.items() if runtime.folder == files.backend)


def first_runtime(files: ModelFiles, manifest: Manifest) -> str:
    """The one that model.yaml names, or else the file's own."""
    return manifest.runtime if manifest.runtime in RUNTIMES else own_runtime(files)


def other_runtimes(files: ModelFiles) -> list[str]:
    """Those that are installed, and may be able to run the file in place of its own."""
    return [
        name
        for name, runtime in RUNTIMES.items()
        if name != own_runtime(files)
        and (files.format in runtime.formats or ("onnx" in runtime.formats and converter.is_installed()))
        and find_spec(name)
    ]


def particular_setting(manifest: Manifest) -> str | None:
    """A key of model.yaml that only the file's own runtime can honour."""
    default = Manifest()
    keys = ("paddle", "gpu", "custom_ops")
    return next((key for key in keys if getattr(manifest, key) != getattr(default, key)), None)


def open_backend(spec: LoadSpec) -> Backend:
    own, name = own_runtime(spec.files), first_runtime(spec.files, spec.manifest)
    if name == own and not spec.simplified:
        return _load(own, spec)
    plain = replace(spec, manifest=spec.manifest.model_copy(update={"device": "cpu", "precision": "fp32"}))
    return StandIn(name, partial(_load, own, plain), partial(_load_other, name, spec), spec.known)


def may_simplify(spec: LoadSpec) -> bool:
    """Not where model.yaml asks for the file as it is, or for its answers to the last digits."""
    manifest, usual = spec.manifest, Golden()
    return (
        first_runtime(spec.files, manifest) == "onnxruntime"
        and manifest.runtime != "native"
        and manifest.precision == "fp32"
        and not (manifest.deterministic or particular_setting(manifest))
        and manifest.golden.rtol >= usual.rtol
        and manifest.golden.atol >= usual.atol
    )


def _load(name: str, spec: LoadSpec) -> Backend:
    backend: Backend = import_module(f"oarlock.backends.{RUNTIMES[name].folder}").load(spec)
    return backend


def _load_other(name: str, spec: LoadSpec) -> Backend:
    if not find_spec(name):
        raise LoadError(f"It is not installed. In Oarlock's source folder, run: pip install '.[{name}]'")
    if (key := particular_setting(spec.manifest)) and not (key == "gpu" and name == "onnxruntime"):
        raise LoadError(f"`{key}` is a setting of another runtime; remove one of the two.")
    files = spec.files
    if files.format != "onnx":
        if files.format in RUNTIMES[name].formats:
            try:
                return _load(name, spec)
            except LoadError:
                # The converter knows ops and layouts of files that the runtime does not.
                if not converter.is_installed():
                    raise
        files = converter.as_onnx(files, spec.cache_dir)
    if spec.simplified:
        files = simplified(files, spec.cache_dir)[0]
    return _load(name, replace(spec, files=files))


def simplification(spec: LoadSpec) -> str:
    """What simplifying does to its graph. Raises `LoadError` where that is nothing."""
    files = spec.files if spec.files.format == "onnx" else converter.as_onnx(spec.files, spec.cache_dir)
    return simplified(files, spec.cache_dir)[1]
