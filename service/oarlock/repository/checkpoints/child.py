"""The process that exports a checkpoint: trace it, check the graph against PyTorch, and keep golden cases."""

import json
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch

from oarlock.backends.one_shot import say, serve_order
from oarlock.errors import LoadError, OarlockError
from oarlock.repository.checkpoints.checkpoint import Checkpoint, Inputs
from oarlock.repository.checkpoints.opening import open_checkpoint
from oarlock.spec.comparing import Tolerance, compare
from oarlock.spec.tensors import Array

_OPSET = 17
_RTOL = _ATOL = 1e-3
_MOST_CASE_BYTES = 4 << 20


class _Graph(torch.nn.Module):  # type: ignore[misc]
    """The exporter wants tensors by position."""

    def __init__(self, opened: Checkpoint) -> None:
        super().__init__()
        self.model, self._opened = opened.model, opened

    def forward(self, *tensors: Any) -> tuple[Any, ...]:
        return tuple(self._opened.run(dict(zip(self._opened.samples[0], tensors, strict=True))).values())


def export(checkpoint: str, folder: str) -> dict[str, Any]:
    warnings.simplefilter("ignore")
    torch.set_grad_enabled(False)
    target = Path(folder)
    (target / "golden").mkdir()
    say(step="Reading the checkpoint")
    with _blaming("its library cannot open it"):
        opened = open_checkpoint(Path(checkpoint), target)
    with _blaming(f"{opened.architecture} does not run on {' and '.join(opened.samples[0])} alone"):
        answers = [_as_arrays(opened.run(sample)) for sample in opened.samples]
        for name, case in opened.cases().items():
            (target / "golden" / name).write_bytes(
                case if isinstance(case, bytes) else json.dumps(case).encode()
            )
    say(step=f"Tracing {opened.architecture}")
    with _blaming(f"{opened.architecture} will not trace"):
        _trace(opened, answers, target / "model.onnx")
    say(step="Comparing it with PyTorch")
    with _blaming(f"the graph of {opened.architecture} fails at other sizes than those traced"):
        session = onnxruntime.InferenceSession(target / "model.onnx", providers=["CPUExecutionProvider"])
        for number, (sample, answer) in enumerate(zip(opened.samples[1:], answers[1:], strict=True), 1):
            inputs = {each.name: sample[each.name].numpy() for each in session.get_inputs()}
            _compare(opened.architecture, dict(zip(answer, session.run(None, inputs), strict=True)), answer)
            if number == 1 or sum(array.nbytes for array in (inputs | answer).values()) <= _MOST_CASE_BYTES:
                np.savez_compressed(
                    target / f"golden/tensors-{number}.npz", allow_pickle=False, **inputs, **answer
                )
    (target / "model.yaml").write_text(f"golden: {{rtol: {_RTOL}, atol: {_ATOL}}}\n")
    return {}


@contextmanager
def _blaming(cause: str) -> Iterator[None]:
    try:
        yield
    except OarlockError:
        raise
    except Exception as error:  # These libraries raise all kinds.
        first_line = (str(error).strip().splitlines() or [type(error).__name__])[0]
        raise LoadError(f"{cause} ({first_line[:300].rstrip('. ')}).") from None


def _as_arrays(tensors: Inputs) -> dict[str, Array]:
    return {name: tensor.numpy() for name, tensor in tensors.items()}


def _trace(opened: Checkpoint, answers: list[dict[str, Array]], file: Path) -> None:
    """An axis is free if its size differs among the samples."""
    seen = [_as_arrays(sample) | answer for sample, answer in zip(opened.samples, answers, strict=True)]
    sizes = {name: list(zip(*(each[name].shape for each in seen), strict=True)) for name in seen[0]}
    names: dict[tuple[int, ...], str] = {}
    axes = {
        name: {
            at: names.setdefault(own, f"size_{len(names)}" if at else "batch")
            for at, own in enumerate(each)
            if len(set(own)) > 1
        }
        for name, each in sizes.items()
    }
    # The newer exporter takes ten times as long, and ONNX Runtime fuses fewer of its ops.
    torch.onnx.export(
        _Graph(opened).eval(),
        tuple(opened.samples[0].values()),
        str(file),
        input_names=list(opened.samples[0]),
        output_names=list(answers[0]),
        dynamic_axes=axes,
        opset_version=_OPSET,
        dynamo=False,
    )
    model = onnx.load(file, load_external_data=False)
    for output in model.graph.output:  # The exporter leaves sizes open that it could not work out.
        for at, size in enumerate(output.type.tensor_type.shape.dim):
            if at not in axes[output.name]:
                size.dim_value = sizes[output.name][at][0]
    onnx.save(model, file)


def _compare(architecture: str, ours: dict[str, Array], theirs: dict[str, Array]) -> None:
    for name, expected in theirs.items():
        if not compare(ours[name], expected, Tolerance(_ATOL, _RTOL)).agrees:
            raise LoadError(
                f"the graph of {architecture} differs from PyTorch in {name} {list(expected.shape)}; "
                "its code takes paths that one trace does not see."
            )


if __name__ == "__main__":
    serve_order(export)
