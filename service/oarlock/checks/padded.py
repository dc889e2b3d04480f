"""The trial of padding: whether token sequences give the same answers alone and padded to one length."""

from collections.abc import Sequence

from oarlock.checks.independence import Failed, Trial
from oarlock.checks.varied import unlike_samples
from oarlock.spec.description import Padding
from oarlock.spec.padding import cut, pad, padded_length
from oarlock.spec.samples import VARIANTS
from oarlock.spec.tensors import Outputs, Tensors

_LENGTHS = (3, 10, 17, 6, 29)
_LONGEST_REAL_SAMPLE, _MOST_REAL_SAMPLES = 64, 3


def try_padding(trial: Trial, mask: str, real: Sequence[Tensors]) -> Padding:
    """For a model that batches, with at least one `real` sample. Raises `Failed`."""
    description = trial.description
    if found := description.graph.sees_padding:
        raise Failed(f"{found}.")
    if any(spec.split != "rows" for spec in description.outputs):
        raise Failed("An output does not have one row for each input row.")
    inputs = tuple(spec.name for spec in description.inputs if (spec.shape or ())[1:2] == (-1,))
    if mask not in inputs or any(
        spec.dtype == "string" for spec in description.inputs if spec.name in inputs
    ):
        raise Failed("Its inputs are not all numbers of a free length.")
    padding = Padding(mask, inputs, {})

    candidates = []
    for at, length in enumerate(_LENGTHS):
        shapes = {name: tensor.shape for name, tensor in real[0].items()}
        shapes |= {name: (1, length, *shapes[name][2:]) for name in inputs}
        candidates.append(unlike_samples(description, shapes)[at % VARIANTS])
    short = [each for each in real if 0 < (padded_length(each, padding) or 0) <= _LONGEST_REAL_SAMPLE]
    samples, alone = trial.alone([*candidates, *short[:_MOST_REAL_SAMPLES]])
    lengths = [sample[mask].shape[1] for sample in samples]
    if len(set(lengths)) < 3:
        raise Failed("Too few lengths ran to check it.")

    padding = Padding(mask, inputs, _axes_of_tokens(alone, lengths))
    shares = trial.together([pad(sample, padding, max(lengths)) for sample in samples], description.outputs)
    trial.expect_same(alone, [cut(share, padding, own) for share, own in zip(shares, lengths, strict=True)])
    return padding


def _axes_of_tokens(answers: Sequence[Outputs], lengths: list[int]) -> dict[str, tuple[int, ...]]:
    found = {}
    for name in answers[0]:
        sizes = enumerate(zip(*(outputs[name].shape for outputs in answers), strict=False))
        if axes := tuple(axis for axis, seen in sizes if axis and list(seen) == lengths):
            found[name] = axes
    return found
