"""The inputs that a command runs: the user's files, the golden cases' inputs, or made-up ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from oarlock.checks import golden
from oarlock.checks.golden_files import Case, read_cases
from oarlock.checks.samples import VARIANTS, make_sample
from oarlock.cli.tools.input_files import read_input_file
from oarlock.cli.tools.loading import Loaded
from oarlock.errors import LoadError, OarlockError, SetupError
from oarlock.repository.source import Source
from oarlock.spec.tensors import Outputs, Tensors


@dataclass(frozen=True, slots=True)
class Sample:
    name: str
    tensors: Tensors
    """As the model's signature has bound them."""
    is_made_up: bool = False

    async def run_on(self, model: Loaded) -> Outputs | None:
        """None where made-up values mean nothing to the model."""
        try:
            return await model.run(self.tensors)
        except OarlockError as error:
            if self.is_made_up:
                return None
            raise LoadError(f"{model.source.name} does not run {self.name}. {error}") from None


def sample_in(file: Path, model: Loaded) -> Sample:
    try:
        return Sample(
            file.name, model.bind(read_input_file(file, model.signature, model.task, model.tensor_limit))
        )
    except OarlockError as error:
        raise SetupError(f"{file} is no input for {model.source.name}. {error}") from None
    except OSError as error:
        raise SetupError(f"{file} cannot be read: {error.strerror}.") from None


def golden_cases(source: Source, model: Loaded) -> list[Case]:
    files = source.golden_files
    return read_cases(files[0].path.parent, model.signature) if files else []


def golden_samples(source: Source, model: Loaded) -> list[Sample]:
    samples = []
    for case in golden_cases(source, model):
        with golden.running(case.name):
            samples.append(Sample(f"golden/{case.name}", golden.inputs_of(case, model.signature)))
    return samples


def made_up_samples(model: Loaded) -> list[Sample]:
    """Shaped like the model's example. The last has one more row, where the model allows that."""
    specs = list(model.signature.inputs.values())
    shapes = {name: tensor.shape for name, tensor in model.example.items()}
    samples = []
    for variant in range(VARIANTS):
        if variant == VARIANTS - 1 and model.report.batching.batches:
            rows = min(next(iter(shapes.values()))[0] + 1, model.max_batch_size)
            shapes = {name: (rows, *shape[1:]) for name, shape in shapes.items()}
        samples.append(Sample(f"made-up-{variant + 1}", make_sample(specs, shapes, variant), is_made_up=True))
    return samples


def gather_samples(files: Sequence[Path], source: Source, model: Loaded) -> list[Sample]:
    """The user's, or for want of those, whatever else there is."""
    return [sample_in(file, model) for file in files] or golden_samples(source, model) + made_up_samples(
        model
    )
