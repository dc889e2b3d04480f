"""What a task is, and what it is made from."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from oarlock.errors import InvalidInput
from oarlock.spec.description import Description, InputSpec, OutputSpec
from oarlock.spec.manifest import Manifest
from oarlock.spec.merging import merge, merge_key
from oarlock.spec.overrides import public_name
from oarlock.spec.runs import Run, Runs
from oarlock.spec.tensors import Outputs, Tensors
from oarlock.tasks.items import DocumentPage, Item, Kind, Options, Result

OwnItem = TypeVar("OwnItem", bound=Item | DocumentPage)


class Unhonoured(Exception):
    """An exporter's file asks for what Oarlock cannot do. The model still serves tensors.

    The message is one sentence that names the file and the op.
    """


@dataclass(frozen=True, slots=True)
class Export:
    """A loaded model with the files around it."""

    folder: Path
    """The version's private copy."""
    graph: Path
    manifest: Manifest
    description: Description
    """Its tensors have the names that callers use."""

    @property
    def metadata(self) -> dict[str, Any]:
        """That of an ONNX file."""
        return dict(self.description.details.get("metadata", {}))

    def file(self, name: str) -> Path | None:
        """An exporter's file, which lies beside the graph or at the top of the version."""
        return next((path for path in (self.graph.parent / name, self.folder / name) if path.is_file()), None)

    def input(self, name: str) -> InputSpec | None:
        """The input that has this name in the model's file, whatever model.yaml calls it."""
        public = public_name(name, self.manifest.inputs)
        return next((spec for spec in self.description.inputs if spec.name == public), None)

    def output(self, name: str) -> OutputSpec | None:
        public = public_name(name, self.manifest.outputs)
        return next((spec for spec in self.description.outputs if spec.name == public), None)


class Task(ABC, Generic[OwnItem]):
    """An item's way to its results: `run`, or for one run of one model just `prepare` and `finish`.

    A task is made once, in the model's worker, and pickled for the task workers. So it holds only settings
    and paths, and opens whatever is costly through a cached function. It raises `InvalidInput` or `TooLarge`
    for an item that it cannot take.
    """

    takes: Kind
    route: str | None = None
    """None where items only become tensors for /predict."""
    role: str | None = None
    """Its part in a task of several models, such as OCR."""
    facts: Mapping[str, Any] = {}
    """What the front may tell of it: the export's `license`, or `max_tokens`, `pooling` and `labels`."""
    advice: str | None = None
    """Where it has no route, a sentence on why, or on what would rightly give it one."""
    reads_pages = False
    """Whether its files are documents. `run` then gets one `DocumentPage` at a time."""
    most_rows: int | None = None
    """Of a batch, where the export is known to be wrong on more."""

    @abstractmethod
    def steps(self) -> list[str]:
        """What it does to an item and to the outputs, in a few words each, for people to check."""

    def preparation_key(self) -> str | None:
        """Equal for two tasks that make the same tensors of an item. None where it has no way of its own."""
        return None

    def run(self, item: OwnItem, options: Options) -> Runs[Sequence[Result]]:
        """In one task worker from start to end. It begins again if that worker is lost."""
        tensors, context = self.prepare(item, options)
        [outputs] = yield [Run(tensors)]
        return self.finish(outputs, context, options)

    def prepare(self, item: OwnItem, options: Options) -> tuple[Tensors, Any]:
        """Every input of the model, and a context for `finish`. Items on /predict get only this."""
        raise InvalidInput(f"This model takes {self.takes} only on /{self.route}.")

    def finish(self, outputs: Outputs, context: Any, options: Options) -> Sequence[Result]:
        """One result, or one for each row of a table. `outputs` are this item's own."""
        raise NotImplementedError

    def list_pages(self, data: bytes, which: str, max_pages: int, options: Options) -> tuple[list[int], int]:
        """The pages to read, from 0, and how many the document has. `which` names it in errors.

        It checks them against the limits, without reading one.
        """
        raise NotImplementedError

    def join(self, prepared: Sequence[Tensors]) -> Tensors:
        """Several items as the rows of one /predict request."""
        keys = {merge_key(tensors)[1] for tensors in prepared}
        if len(prepared) > 1 and (len(keys) > 1 or None in keys):
            raise InvalidInput(
                f"These {self.takes} give tensors of different shapes; send them one at a time."
            )
        return merge(prepared)

    def remarks(self, contexts: Sequence[Any]) -> dict[str, Any]:
        """Keys for the reply of /predict, where the items' tensors are not the whole truth."""
        return {}

    def draw(self, item: OwnItem, result: Result, options: Options) -> bytes:
        """A PNG file of the item with its result drawn on it."""
        raise InvalidInput(f"/{self.route} has nothing to draw; ask for JSON.")

    def examples(self) -> list[OwnItem]:
        """Small, unlike items that it takes. The first is shown to users, and all are tried at load."""
        return []
