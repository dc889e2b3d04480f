"""A model's files, read and checked, and the predictors made from them."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import paddle
from google.protobuf.message import DecodeError

from oarlock.backends.base import CUSTOM_OPS_ADVICE, LoadSpec, ModelFiles
from oarlock.backends.paddle.config import PaddleSettings, choose_options
from oarlock.backends.paddle.graph import Op
from oarlock.backends.paddle.inputs import check_servable, find_sparse_inputs
from oarlock.backends.paddle.json_program import JsonProgram
from oarlock.backends.paddle.legacy_program import LegacyProgram
from oarlock.backends.paddle.optim_cache import OptimCache
from oarlock.backends.paddle.predictor import Predictor, summarize
from oarlock.backends.paddle.program import Cut, Program
from oarlock.backends.paddle.samples import follow_samples
from oarlock.backends.paddle.weights import Weights
from oarlock.errors import LoadError

_PLAIN: dict[str, Any] = {
    "gpu": None,
    "onednn": False,
    "precision": "fp32",
    "tensorrt": False,
    "engine_inputs": (),
}


class PaddleModel:
    def __init__(self, spec: LoadSpec) -> None:
        self.manifest = spec.manifest
        self._files = spec.files
        self._program = read_program(spec.files)
        _register_custom_ops(spec.libraries)
        self.graph = self._program.graph
        self.weights = Weights(spec.files, self.graph)
        self.options = choose_options(spec, self.graph)
        self._cache = OptimCache(spec)
        with self._loading(), self._cache.private_folder() as folder:
            unknown = self._program.unknown_ops(str(self._graph_file(folder)))
        if unknown:
            raise LoadError(
                f"{spec.files.graph.name} uses ops that Paddle {paddle.__version__} does not have: "
                f"{', '.join(sorted(unknown))}; {CUSTOM_OPS_ADVICE}."
            )
        check_servable(self.graph)
        self.sparse_inputs = find_sparse_inputs(self.graph)
        self.trails = follow_samples(self.graph, self.sparse_inputs)

    def whole(self) -> Predictor:
        feeds = {value: name for name, value in self.graph.inputs.items()}
        fetches = {value: name for name, value in self.graph.outputs.items()}
        return Predictor(partial(self._create, None), self._options_for(self.graph.ops), feeds, fetches)

    def part(self, given: Collection[str], wanted: Sequence[str], plain: bool = False) -> Predictor:
        """A predictor for the ops between some values of the graph. A `plain` one runs on the CPU."""
        cut = self._program.cut(given, wanted)
        options = self._options_for(self.graph.needed_for(wanted, given))
        if plain:
            options = replace(options, **_PLAIN)
        return Predictor(partial(self._create, cut), options, cut.feeds, cut.fetches)

    def _options_for(self, ops: Iterable[Op]) -> PaddleSettings:
        if any(map(self.graph.is_sparse, ops)):
            # oneDNN mistakes the layout of what `to_dense` returns.
            return replace(self.options, onednn=False)
        return replace(self.options, conv_buffer=None)

    def _create(self, cut: Cut | None, options: PaddleSettings) -> tuple[Any, str]:
        with self._loading(), self._cache.private_folder() as folder:
            params, names = self._files.params, cut.parameters if cut else self.graph.parameters
            if not names:
                params = None  # Paddle refuses a weights file that holds nothing.
            elif cut or not params:
                params = folder / "model.pdiparams"
                self.weights.write(names, params)
            return self._cache.create_predictor(options, self._graph_file(folder, cut), params)

    def _graph_file(self, folder: Path, cut: Cut | None = None) -> Path:
        """Paddle crashes on a `.json` program given from memory, so a changed one goes through a file."""
        content = cut.content if cut else self._program.patched()
        if content is None:
            return self._files.graph
        path = folder / f"model{self._program.suffix}"
        path.write_bytes(content)
        return path

    @contextmanager
    def _loading(self) -> Iterator[None]:
        try:
            yield
        except LoadError:
            raise
        except Exception as error:
            raise LoadError(f"Paddle cannot load {self._files.graph.name}: {summarize(error)}") from error


def _register_custom_ops(libraries: Iterable[Path]) -> None:
    """They stay registered for the life of the process, so such a model has a worker of its own."""
    for library in libraries:
        try:
            paddle.base.core.load_op_meta_info_and_register_op(str(library))
        except Exception as error:
            raise LoadError(
                f"model.yaml: custom_ops: Paddle cannot load {library.name}: {summarize(error)}"
            ) from None


def read_program(files: ModelFiles) -> Program:
    path = files.graph
    try:
        program: Program = JsonProgram(path) if files.format == "paddle-json" else LegacyProgram(path)
    except (AttributeError, DecodeError, LookupError, TypeError, ValueError) as error:
        raise LoadError(f"{path.name} is not a Paddle program, or is cut short.") from error
    if not program.graph.outputs:
        raise LoadError(f"{path.name} has no outputs: it is cut short, or was not exported for inference.")
    if files.format == "paddle-json" and (both := program.graph.inputs.keys() & program.graph.outputs.keys()):
        raise LoadError(
            f"{path.name} returns its input {min(both)!r} under the same name, which Paddle cannot run. Its "
            "exporter also makes this of an input plus a constant; return paddle.assign() of that."
        )
    return program
