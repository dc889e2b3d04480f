"""One Paddle predictor, with the fallback from oneDNN."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from oarlock.backends.paddle.config import Options
from oarlock.backends.paddle.messages import summarize
from oarlock.errors import LoadError, ModelError
from oarlock.tensors import Array

Create = Callable[[Options], tuple[Any, str]]


class _Session:
    """A predictor and its handles, which cost more to look up than a small model does to run."""

    def __init__(self, create: Create, feeds: dict[str, str], fetches: dict[str, str], options: Options):
        self.options = options
        self._predictor, self.optim_cache = create(options)
        # By name: the order of a legacy program's feeds can differ from `get_input_names()`.
        try:
            self._inputs = [(value, self._predictor.get_input_handle(name)) for value, name in feeds.items()]
            self._outputs = [(key, self._predictor.get_output_handle(name)) for key, name in fetches.items()]
        except Exception as error:  # The first handle makes Paddle build its executor.
            raise LoadError(f"Paddle cannot run the program: {summarize(error)}") from error

    def run(self, values: Mapping[str, Array]) -> dict[str, Array]:
        try:
            for value, handle in self._inputs:
                handle.copy_from_cpu(np.asarray(values[value], order="C"))  # Paddle ignores strides.
            self._predictor.run()
            return {value: handle.copy_to_cpu() for value, handle in self._outputs}
        except Exception as error:
            raise ModelError(summarize(error)) from error


class Predictor:
    """Takes and returns arrays under the graph's value ids."""

    def __init__(self, create: Create, options: Options, feeds: dict[str, str], fetches: dict[str, str]):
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
            self._fall_back(self._open(replace(options, onednn=False)), error)

    @property
    def onednn(self) -> bool:
        return self._session.options.onednn

    @property
    def optim_cache(self) -> str:
        return self._session.optim_cache

    def run(self, values: Mapping[str, Array]) -> dict[str, Array]:
        if not self._on_trial:
            return self._session.run(values)
        # Some programs load with oneDNN and then cannot run: on 3.3.1, `interpolate(scale_factor=)`.
        try:
            results = self._session.run(values)
        except ModelError as error:
            options = self._session.options
            self._spare = self._spare or self._open(replace(options, onednn=False, precision="fp32"))
            results = self._spare.run(values)  # If this raises too, the input is at fault and not oneDNN.
            if setting := options.onednn_required_by:
                self.refusal = f"{setting} cannot be honoured: oneDNN fails on this model: {error}"
                raise LoadError(self.refusal) from None
            self._fall_back(self._spare, error)
        self._on_trial, self._spare = False, None
        return results

    def _fall_back(self, session: _Session, error: Exception) -> None:
        self._session, self._on_trial = session, False
        self.notes.append(f"oneDNN is off, because the model fails with it and works without: {error}")
