"""The inputs that a command runs: the user's files, the golden cases' inputs, or made-up ones."""

from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from oarlock.checks import golden
from oarlock.checks.golden_files import Case, read_cases
from oarlock.cli.tools.input_files import items_in, request_in
from oarlock.cli.tools.loading import LocalClient
from oarlock.errors import LoadError, OarlockError, SetupError
from oarlock.repository.source import Source
from oarlock.serving.request import Request
from oarlock.spec.samples import shapes_of, variants
from oarlock.spec.tensors import Outputs, Tensors
from oarlock.tasks.items import Item


@dataclass(frozen=True, slots=True)
class Sample:
    name: str
    tensors: Tensors
    """As the model's signature has bound them."""
    is_made_up: bool = False

    async def run_on(self, model: LocalClient) -> Outputs | None:
        """None where made-up values mean nothing to the model."""
        try:
            return await model.run(self.tensors)
        except OarlockError as error:
            if self.is_made_up:
                return None
            raise LoadError(f"{model.source.name} does not run {self.name}. {error}") from None


async def sample_in(file: Path, model: LocalClient) -> Sample:
    with _reading(file, model):
        return Sample(file.name, await model.tensors_of(request_in(file.read_bytes(), model)))


async def samples_of_items(file: Path, model: LocalClient) -> AsyncIterator[tuple[Sample, Item | None]]:
    """One for each item in the file, or else the one that its arrays are."""
    with _reading(file, model):
        items = items_in(file, model)
    for number, item in enumerate(items, 1):
        with _reading(file, model):
            tensors = await model.tensors_of(Request(items=[item]))
        yield Sample(f"{file.name}, text {number}" if items[1:] else file.name, tensors), item
    if not items:
        yield await sample_in(file, model), None


@contextmanager
def _reading(file: Path, model: LocalClient) -> Iterator[None]:
    try:
        yield
    except OarlockError as error:
        raise SetupError(f"{file} is no input for {model.source.name}. {error}") from None
    except OSError as error:
        raise SetupError(f"{file} cannot be read: {error.strerror}.") from None


def golden_cases(source: Source, model: LocalClient) -> list[Case]:
    files = source.golden_files
    return read_cases(files[0].path.parent, model.signature) if files else []


def golden_samples(source: Source, model: LocalClient) -> list[Sample]:
    samples = []
    for case in golden_cases(source, model):
        with golden.running(case.name):
            samples.append(Sample(f"golden/{case.name}", golden.inputs_of(case, model.signature)))
    return samples


def made_up_samples(model: LocalClient) -> list[Sample]:
    """Shaped like the model's example. The last has one more row, where the model allows that."""
    specs, shapes = model.signature.inputs.values(), shapes_of(model.example)
    samples = variants(specs, shapes)
    if model.report.batching.batches:
        rows = min(next(iter(shapes.values()))[0] + 1, model.max_batch_size)
        samples[-1] = variants(specs, {name: (rows, *shape[1:]) for name, shape in shapes.items()})[-1]
    return [Sample(f"made-up-{at}", sample, is_made_up=True) for at, sample in enumerate(samples, 1)]


async def gather_samples(files: Sequence[Path], source: Source, model: LocalClient) -> list[Sample]:
    """The user's inputs, or else golden cases and made-up ones."""
    given = [await sample_in(file, model) for file in files]
    return given or golden_samples(source, model) + made_up_samples(model)
