"""The built-in ops: what each makes of its inputs' types at load, and of their values at run time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from oarlock.errors import InvalidInput, ModelError
from oarlock.serving.pipelines.schema import PipelineStep
from oarlock.spec.description import Shape
from oarlock.spec.shapes import agree
from oarlock.spec.tensors import DTYPE_NAMES, Array, Outputs
from oarlock.tasks.heads import ranking, sigmoid, softmax

RESULT = "output"
KEEP_THE_SHAPE = ("sigmoid", "softmax", "l2_normalize")
_SMALLEST_DIVISOR = 1e-12  # As in PyTorch, a vector of zeros stays zeros.


@dataclass(frozen=True, slots=True)
class TensorType:
    dtype: str
    shape: Shape | None


class BuiltinOp:
    def __init__(self, step: PipelineStep, labels: Sequence[str] | None = None) -> None:
        self.input_names = ("x", "mask") if step.op == "mean_pool" else ("x",)
        self._step = step
        self._labels = None if labels is None else np.array(labels, object)

    def results(self, inputs: Mapping[str, TensorType]) -> dict[str, TensorType]:
        """Raises `InvalidInput` for inputs that it cannot take. At load, -1 and None are not yet known."""
        step, x = self._step, inputs["x"]
        if step.op == "transpose":
            shape = self._with_rank(x, len(step.perm))
            return {RESULT: TensorType(x.dtype, tuple(shape[axis] for axis in step.perm))}
        needs_floats = step.op not in ("argmax", "top_k")
        if x.dtype in ("string", "bool") or (needs_floats and not x.dtype.startswith("float")):
            raise InvalidInput(f"{step.op} takes {'floats' if needs_floats else 'numbers'}, not {x.dtype}.")
        if step.op == "sigmoid":
            return {RESULT: x}
        if step.op == "mean_pool":
            return {RESULT: self._pooled(x, inputs.get("mask"))}
        if x.shape is not None and not (-len(x.shape) <= step.axis < len(x.shape) and x.shape[step.axis]):
            raise InvalidInput(f"{step.op} finds nothing along axis {step.axis} of shape {list(x.shape)}.")
        if step.op == "top_k":
            return self._ranked(x)
        if step.op == "argmax":
            shape_left = None if x.shape is None else tuple(np.delete(x.shape, step.axis).tolist())
            return {RESULT: TensorType("int64", shape_left)}
        return {RESULT: x}

    def run(self, inputs: Mapping[str, Array]) -> Outputs:
        kinds = self.results({name: TensorType(DTYPE_NAMES[a.dtype], a.shape) for name, a in inputs.items()})
        x = inputs["x"]
        if self._step.op in ("argmax", "top_k") and x.dtype.kind == "f" and np.isnan(x).any():
            raise ModelError(f"{self._step.op} is given NaN, of which it would make a class like any other.")
        with np.errstate(all="ignore"):  # Else NaN and the infinities pass through, as they do in a model.
            results = self._compute(x.astype(np.float32) if x.dtype == np.float16 else x, inputs.get("mask"))
        return {
            name: np.asarray(result, None if kind.dtype == "string" else kind.dtype, order="C")
            for (name, kind), result in zip(kinds.items(), results, strict=True)
        }

    def _compute(self, x: Array, mask: Array | None) -> list[Array]:
        step = self._step
        match step.op:
            case "sigmoid":
                return [sigmoid(x)]
            case "softmax":
                return [softmax(x, step.axis)]
            case "argmax":
                return [x.argmax(step.axis)]
            case "l2_normalize":
                length = np.sqrt(np.square(x, dtype=np.float64).sum(step.axis, keepdims=True))
                return [x / np.maximum(length, _SMALLEST_DIVISOR)]
            case "mean_pool":
                weights = (np.ones(x.shape[:2]) if mask is None else mask).astype(x.dtype)[:, :, None]
                total = np.where(weights != 0, x * weights, 0).sum(1)  # Padding may hold anything.
                return [total / np.maximum(weights.sum(1), _SMALLEST_DIVISOR)]
            case "top_k":
                order = ranking(x, step.k)
                labels = [] if self._labels is None else [self._labels[order]]
                return [np.take_along_axis(x, order, -1), order, *labels]
        return [x.transpose(step.perm)]

    def _with_rank(self, x: TensorType, rank: int) -> Shape:
        if x.shape is not None and len(x.shape) != rank:
            raise InvalidInput(f"{self._step.op} takes {rank} dimensions, not shape {list(x.shape)}.")
        return x.shape or (-1,) * rank

    def _pooled(self, x: TensorType, mask: TensorType | None) -> TensorType:
        rows, tokens, width = self._with_rank(x, 3)
        if mask and (mask.dtype == "string" or not agree(mask.shape, (rows, tokens))):
            found = f"{mask.dtype} {list(mask.shape or ())}"
            raise InvalidInput(f"mean_pool takes a numeric mask of shape {[rows, tokens]}, not {found}.")
        return TensorType(x.dtype, (rows, width))

    def _ranked(self, x: TensorType) -> dict[str, TensorType]:
        classes = x.shape[-1] if x.shape else -1
        if self._labels is not None and classes not in (-1, len(self._labels)):
            raise InvalidInput(f"{self._step.labels} has {len(self._labels)} labels for {classes} classes.")
        shape = (*x.shape[:-1], min(self._step.k, classes)) if x.shape else None
        labels = {} if self._labels is None else {"labels": TensorType("string", shape)}
        return {"scores": TensorType(x.dtype, shape), "indices": TensorType("int64", shape), **labels}
