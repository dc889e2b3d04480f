"""One Paddle predictor, with the fallback from oneDNN."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from oarlock.backends.paddle.config import PaddleSettings
from oarlock.errors import LoadError, ModelError
from oarlock.spec.comparing import Tolerance, compare
from oarlock.spec.tensors import Array, Ragged, stored_bytes

Create = Callable[[PaddleSettings], tuple[Any, str]]

_TOLERANCE = 1e-3  # Of the largest element: above rounding, and far below a mistaken layout.


class _Session:
    """A predictor and its handles, which cost more to look up than a small model does to run."""

    def __init__(
        self, create: Create, feeds: dict[str, str], fetches: dict[str, str], options: PaddleSettings
    ):
        self.options = options
        self._predictor, self.optim_cache = create(options)
        self._largest_bytes = 0
        # By name: the order of a legacy program's feeds can differ from `get_input_names()`.
        try:
            self._inputs = [(value, self._predictor.get_input_handle(name)) for value, name in feeds.items()]
            self._outputs = [
                (key, self._predictor.get_output_handle(name)) for key, name in self._renamed(fetches).items()
            ]
        except Exception as error:  # The first handle makes Paddle build its executor.
            raise LoadError(f"Paddle cannot run the program: {summarize(error)}") from error

    def _renamed(self, fetches: dict[str, str]) -> dict[str, str]:
        """Where Paddle's passes remove a last op, such as a dropout, its input becomes the output."""
        names = self._predictor.get_output_names()
        if set(fetches.values()) <= set(names):
            return fetches
        # `fetches` lists a tensor only once, however often the program returns it.
        return dict(zip(fetches, names if len(names) == len(fetches) else dict.fromkeys(names), strict=True))

    def run(self, values: Mapping[str, Array]) -> dict[str, Array]:
        try:
            if self.options.shares_buffers:
                self._make_room(sum([stored_bytes(values[value]) for value, _ in self._inputs]))
            for value, handle in self._inputs:
                _feed(handle, values[value])
            self._predictor.run()
            return {value: handle.copy_to_cpu() for value, handle in self._outputs}
        except Exception as error:
            raise ModelError(summarize(error)) from error

    def _make_room(self, input_bytes: int) -> None:
        """Intermediate tensors that grow a little stop sharing their buffers, which slows every later run."""
        if input_bytes > self._largest_bytes:
            self._largest_bytes = input_bytes
            self._predictor.clear_intermediate_tensor()


def _feed(handle: Any, tensor: Array | Ragged) -> None:
    if isinstance(tensor, Ragged):
        _feed(handle, tensor.values)
        handle.set_lod([tensor.edges().tolist()])
    else:
        handle.copy_from_cpu(np.asarray(tensor, order="C"))  # Paddle ignores strides.


class Predictor:
    """Takes and returns arrays under the graph's value ids."""

    def __init__(
        self, create: Create, options: PaddleSettings, feeds: dict[str, str], fetches: dict[str, str]
    ):
        self.takes, self.gives = tuple(feeds), tuple(fetches)
        self.notes: list[str] = []
        self.refusal: str | None = None
        """Why the model must not be served, where only a run could show it."""
        self._open = partial(_Session, create, feeds, fetches)
        self._on_trial = options.onednn
        self._spare: _Session | None = None
        try:
            self._session = self._open(options)
        except LoadError as error:
            if not options.onednn or options.onednn_required_by:
                raise
            self._fall_back(self._open(replace(options, onednn=False)), str(error))

    @property
    def onednn(self) -> bool:
        return self._session.options.onednn

    @property
    def optim_cache(self) -> str:
        return self._session.optim_cache

    def run(self, values: Mapping[str, Array]) -> dict[str, Array]:
        return self._try_onednn(values) if self._on_trial else self._session.run(values)

    def _try_onednn(self, values: Mapping[str, Array]) -> dict[str, Array]:
        """Some programs load with oneDNN and then raise (on 3.3.1, `interpolate`), or answer wrongly."""
        options, attempts, fault = self._session.options, [], None
        try:
            attempts.append(self._session.run(values))
        except ModelError as error:
            fault = str(error)
        try:
            plain = replace(options, onednn=False, precision="fp32", cached=False)
            self._spare = self._spare or self._open(plain)
            expected = self._spare.run(values)
        except (LoadError, ModelError):
            if fault:  # The input is to blame, and not oneDNN.
                raise
            self._on_trial, self._spare = False, None
            return attempts[0]
        try:
            # A max pool ahead of any conv goes wrong once a predictor without oneDNN has run in the process.
            attempts += [] if fault else [self._session.run(values)]
        except ModelError as error:
            fault = str(error)
        if not all(_is_right(attempt, expected, options) for attempt in attempts):
            fault = "its answer differs."
        if fault and (setting := options.onednn_required_by):
            self.refusal = f"{setting} cannot be honoured: oneDNN fails on this model: {fault}"
            raise LoadError(self.refusal)
        if fault:
            self._fall_back(self._spare, fault)
        self._on_trial, self._spare = False, None
        return expected if fault else attempts[0]

    def _fall_back(self, session: _Session, fault: str) -> None:
        self._session, self._on_trial = session, False
        self.notes.append(f"oneDNN is off, because the model fails with it and works without: {fault}")


def _is_right(results: dict[str, Array], expected: dict[str, Array], options: PaddleSettings) -> bool:
    if options.precision != "fp32":  # Golden cases are the judge of how much may be lost.
        return all(results[value].shape[1:] == array.shape[1:] for value, array in expected.items())
    tolerance = Tolerance(of_largest=_TOLERANCE)
    return all(compare(results[value], array, tolerance).agrees for value, array in expected.items())


_CATEGORY = re.compile(r"\((?:[A-Z][a-z]+)+\) |\b(?:[A-Z][a-z]+)+Error: ")
_DECORATION = re.compile(r"\(at [^()]*:\d+\)|\[Hint: .*\]|\[operator < pd_kernel.*\]|\x1b\[[0-9;]*m")
_FOLDERS = re.compile(r"(?<![\w.)\]])(?:/[^/\s]+)+/")
_LIMIT = 500


def summarize(error: Exception) -> str:
    """Drop the C++ locations, the exporter's Python stack that legacy programs carry, and folders."""
    text = str(error)
    if categories := list(_CATEGORY.finditer(text)):
        text = text[categories[-1].end() :]
    text = " ".join(_FOLDERS.sub("", _DECORATION.sub("", text)).split())
    return f"{text[:_LIMIT].rstrip('. ') or type(error).__name__}."
