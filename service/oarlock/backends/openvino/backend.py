"""A model compiled by OpenVINO."""

import re
import threading
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import openvino

from oarlock.backends.base import LoadSpec, choose_gpu
from oarlock.backends.openvino.alarms import EXACT_INTEGERS, add_alarm
from oarlock.backends.openvino.shapes import Shapes
from oarlock.backends.stand_in import Declined
from oarlock.errors import LoadError
from oarlock.spec.description import Description, InputSpec, OutputSpec, Shape
from oarlock.spec.shapes import takes_any_picture
from oarlock.spec.tensors import Outputs, Tensors

_HINTS = {"fp32": "f32", "int8": "f32", "bf16": "bf16", "fp16": "f16"}
# Each new shape adds kernels, up to 5,000 by default. A length recurs, and a picture's size seldom.
_CACHED_KERNELS, _CACHED_FOR_ANY_PICTURE = 1000, 300
_NOISE = re.compile(r"Exception from \S+:\d+:|Check '.*?' failed at \S+:\d+:")


class OpenVinoBackend:
    def __init__(self, spec: LoadSpec) -> None:
        choose_gpu(spec, 0, "Oarlock runs OpenVINO on the CPU only")
        core = openvino.Core()
        try:
            model = _read(spec, core)
            inputs = tuple(InputSpec(*each) for port in model.inputs for each in _named(port))
            outputs = tuple(OutputSpec(*each) for port in model.outputs for each in _named(port))
            self._outputs = {name: at for at, port in enumerate(model.outputs) for name in port.names}
            _check_precision(spec, core, model)
            self._shapes = Shapes(model)
            self._has_alarm = add_alarm(model)
            self._compile = partial(_compile, core, model, spec, inputs)
            self._alone = self._compile(streams=1)
            self._request = self._alone.create_infer_request()
        except LoadError:
            raise
        except Exception as error:
            raise LoadError(f"OpenVINO cannot load {spec.files.graph.name}: {_reason(error)}.") from None
        details = {"runtime": f"OpenVINO {openvino.__version__.partition('-')[0]}"}
        self._description = Description("cpu", inputs, outputs, side_by_side=True, details=details)
        self._spec, self._lock = spec, threading.Lock()
        self._in_streams: Any = None
        self._was_beside = False
        self._of_thread = threading.local()

    def describe(self) -> Description:
        return self._description

    def run(self, inputs: Tensors, beside: bool = False) -> Outputs:
        with self._lock:
            if not self._shapes.fit((name, tensor.shape) for name, tensor in inputs.items()):
                raise Declined
            request = self._request_of_this_thread() if beside else self._request
            # Drop the other compiled model's idle request, which holds its largest run's memory.
            if beside != self._was_beside:
                (self._alone if beside else self._in_streams).release_memory()
                self._was_beside = beside
        for array in map(np.asarray, inputs.values()):
            if array.dtype.kind in "iu" and max(int(array.max()), -int(array.min())) >= EXACT_INTEGERS:
                raise Declined
        try:
            results = request.infer(dict(inputs), share_inputs=True).to_tuple()
        except Exception as error:
            raise RuntimeError(_reason(error)) from None
        if self._has_alarm and results[-1].any():
            raise Declined
        return {name: results[at] for name, at in self._outputs.items()}

    def _request_of_this_thread(self) -> Any:
        """This thread's request on a second compiled model, which gives each run a stream of one thread."""
        if not hasattr(self._of_thread, "request"):
            self._in_streams = self._in_streams or self._compile(streams=self._spec.threads)
            self._of_thread.request = self._in_streams.create_infer_request()
        return self._of_thread.request


def _read(spec: LoadSpec, core: Any) -> Any:
    files = spec.files
    if files.backend == "paddle" and (files.graph.suffix != ".pdmodel" or not files.params):
        raise LoadError(
            "Of Paddle's formats it reads only X.pdmodel with X.pdiparams. For the others, run this in "
            "Oarlock's source folder: pip install '.[convert]'"
        )
    return core.read_model(str(files.graph))


def _compile(core: Any, model: Any, spec: LoadSpec, inputs: tuple[InputSpec, ...], streams: int) -> Any:
    any_picture = takes_any_picture(each.shape for each in inputs)
    settings: dict[str, Any] = {
        # Left alone, it takes bf16 where the CPU has it, and quantises some activations and caches.
        "INFERENCE_PRECISION_HINT": _HINTS[spec.manifest.precision],
        "INFERENCE_NUM_THREADS": spec.threads,
        "NUM_STREAMS": streams,
        "CPU_RUNTIME_CACHE_CAPACITY": _CACHED_FOR_ANY_PICTURE if any_picture else _CACHED_KERNELS,
        # Without hyper-threading, OpenVINO would use fewer threads than it is given.
        "ENABLE_HYPER_THREADING": True,
        "ENABLE_CPU_PINNING": False,  # Every worker would pin itself to the same CPUs.
    }
    if spec.manifest.precision == "fp32":
        settings |= {"DYNAMIC_QUANTIZATION_GROUP_SIZE": "0", "KV_CACHE_PRECISION": "f32"}
    return core.compile_model(model, "CPU", settings)


def _check_precision(spec: LoadSpec, core: Any, model: Any) -> None:
    precision = spec.manifest.precision
    if precision.upper() not in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES"):
        raise LoadError(f"precision: {precision} needs instructions that this CPU lacks.")
    quantizers = ("FakeQuantize", "QuantizeLinear", "DequantizeLinear")
    if precision == "int8" and not any(op.get_type_name() in quantizers for op in model.get_ops()):
        raise LoadError("precision: int8 needs a quantised file; `oarlock quantize` makes one.")


def _named(port: Any) -> Iterator[tuple[str, str, Shape | None]]:
    """A tensor has the names of all that OpenVINO has merged into it."""
    sizes = port.partial_shape
    shape = None if sizes.rank.is_dynamic else tuple(s.get_length() if s.is_static else -1 for s in sizes)
    return ((name, port.element_type.to_dtype().name, shape) for name in sorted(port.names))


def _reason(error: Exception) -> str:
    return " ".join(_NOISE.sub("", str(error)).split()).rstrip(".")[:400]
