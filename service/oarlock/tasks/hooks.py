"""A user's `hooks.py` as a task. The server lets it get this far only with --allow-code."""

import json
import pickle
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import orjson

from oarlock.errors import InvalidInput, LoadError, ModelError, OarlockError
from oarlock.spec.tensors import DTYPE_NAMES, Coo, Outputs, Tensor, Tensors
from oarlock.tasks.base import Export, Task
from oarlock.tasks.items import Anything, Options, Result


def find(export: Export) -> Task[Any] | None:
    name = export.manifest.hooks
    if name is None:
        return None
    path = export.file(name)
    if path is None:
        raise LoadError(f"model.yaml: hooks: there is no file {name!r}.")
    try:
        with _code_at(path).in_use() as module:
            missing = [hook for hook in ("prepare", "finish") if not callable(getattr(module, hook, None))]
    except (Exception, SystemExit) as error:
        raise LoadError(f"{name} cannot be imported: {_described(error, path)}") from None
    if missing:
        raise LoadError(f"{name} has no function `{missing[0]}`; hooks define `prepare` and `finish`.")
    return Hooks(path)


@dataclass(frozen=True)
class Hooks(Task[Anything]):
    takes = "anything"
    route = "invoke"

    path: Path

    def steps(self) -> list[str]:
        return [f"prepare of {self.path.name}", f"finish of {self.path.name}"]

    def prepare(self, item: Anything, options: Options) -> tuple[Tensors, Any]:
        with self._calling("prepare") as module:
            try:
                prepared = module.prepare(json.loads(item.data) if item.is_json else item.data)
            except ValueError as error:
                raise InvalidInput(str(error) or "The hook `prepare` refused the input.") from None
            if not (
                isinstance(prepared, tuple | list) and len(prepared) == 2 and isinstance(prepared[0], Mapping)
            ):
                raise TypeError("it must return (tensors by name, context)")
            # A copy, since a hook may reuse the object for the next request while this one runs.
            context = pickle.dumps(prepared[1])
            return {str(name): _tensor(value) for name, value in prepared[0].items()}, context

    def finish(self, outputs: Outputs, context: Any, options: Options) -> list[Result]:
        with self._calling("finish") as module:
            result = module.finish(
                {name: array.copy() for name, array in outputs.items()}, pickle.loads(context)
            )
            return [json.loads(orjson.dumps(result, _as_plain, orjson.OPT_NON_STR_KEYS))]

    @contextmanager
    def _calling(self, hook: str) -> Iterator[ModuleType]:
        try:
            with _code_at(self.path).in_use() as module:
                yield module
        except (OarlockError, MemoryError):
            raise
        except (Exception, SystemExit) as error:
            raise ModelError(f"The hook `{hook}` failed: {_described(error, self.path)}") from None


def _tensor(value: Any) -> Tensor:
    if isinstance(value, Coo):
        return value
    array = np.asarray(value)
    is_text = array.dtype.kind in "UT" or (array.dtype.hasobject and all(type(e) is str for e in array.flat))
    if not is_text and (array.dtype.hasobject or array.dtype not in DTYPE_NAMES):
        raise TypeError(f"a tensor must hold numbers or strings, not {array.dtype}")
    return array.astype(object) if is_text else array


def _as_plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    raise TypeError


def _described(error: BaseException, path: Path) -> str:
    own = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
    where = f", at line {own[-1].lineno} of {path.name}" if own else ""
    return f"{type(error).__name__}: {str(error)[:300].replace(f'{path.parent}/', '').rstrip('.')}{where}."


class _Code:
    """One version's modules. They are importable only while in use, so two models may each have a `utils`."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._modules: dict[str, ModuleType] = {}
        self._hooks: ModuleType | None = None

    @contextmanager
    def in_use(self) -> Iterator[ModuleType]:
        folder = str(self._path.parent)
        hidden = {name: sys.modules[name] for name in self._modules if name in sys.modules}
        before = set(sys.modules)
        sys.modules.update(self._modules)
        sys.path.append(folder)
        try:
            self._hooks = self._hooks or self._imported()
            yield self._hooks
        finally:
            sys.path.remove(folder)
            for name in (sys.modules.keys() - before) | hidden.keys():
                if (getattr(sys.modules[name], "__file__", None) or "").startswith(f"{folder}/"):
                    self._modules[name] = sys.modules.pop(name)
            sys.modules.update(hidden)

    def _imported(self) -> ModuleType:
        spec = spec_from_file_location("hooks", self._path)
        if spec is None or spec.loader is None:
            raise ImportError("its name must end in .py")
        module = sys.modules["hooks"] = module_from_spec(spec)
        spec.loader.exec_module(module)
        return module


_code_at = lru_cache(maxsize=64)(_Code)
