"""The golden gate: a version goes live only if it gives its known answers."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from math import inf

from oarlock.checks.golden_files import Case
from oarlock.checks.result_differences import Difference
from oarlock.errors import CheckFailed, LoadError, ModelError, OarlockError
from oarlock.host.threads import COMPUTING, offload
from oarlock.spec.comparing import Tolerance, compare
from oarlock.spec.limits import NO_LIMIT
from oarlock.spec.manifest import Golden
from oarlock.spec.signature import Signature
from oarlock.spec.tensors import Array, Coo, Outputs, Tensor, Tensors, total_bytes

_TO_THE_OTHER_LAYOUT = {"NCHW": (0, 2, 3, 1), "NHWC": (0, 3, 1, 2)}


@dataclass(frozen=True, slots=True)
class Match:
    case: str
    output: str
    largest_difference: float
    problem: str | None = None
    """Where it is past the tolerance."""

    @property
    def failure(self) -> str | None:
        return self.problem and f"Golden case {self.case!r} fails: {self.problem}."


@contextmanager
def running(case: str) -> Iterator[None]:
    try:
        yield
    except OarlockError as error:
        kind = CheckFailed if isinstance(error, ModelError) else LoadError
        raise kind(f"Golden case {case!r} does not run. {error}") from None


def inputs_of(case: Case, signature: Signature) -> dict[str, Tensor]:
    """A framework's answer has a row for each slot of a sparse export, also for the empty ones at the end."""
    bound = signature.bind(case.inputs, NO_LIMIT)
    per_sample = [
        len(array)
        for name, array in case.expected.items()
        if array.ndim
        and signature.outputs[name].split == "rows"
        and (signature.outputs[name].shape or [0])[0] == -1
    ]
    for name, tensor in bound.items():
        source = signature.input(name).sparse
        if (
            source
            and isinstance(tensor, Coo)
            and source.max_samples >= min(per_sample, default=0) > tensor.shape[0]
        ):
            bound[name] = replace(tensor, shape=(min(per_sample), *tensor.shape[1:]))
    return bound


async def run_case(
    case: Case, signature: Signature, rules: Golden, run: Callable[[Tensors], Awaitable[Outputs]]
) -> list[Match]:
    """One for each output that it expects. Raises `LoadError` where it does not run."""
    with running(case.name):
        outputs = await run(inputs_of(case, signature))
    return await offload(total_bytes(case.expected), COMPUTING, _matches, case, outputs, rules)


def passed(matches: list[Match]) -> list[Match]:
    """Raises `CheckFailed` for the first that has a problem."""
    if failure := next(filter(None, (match.failure for match in matches)), None):
        raise CheckFailed(failure)
    return matches


def _matches(case: Case, outputs: Outputs, rules: Golden) -> list[Match]:
    matches = []
    for name, stored in case.expected.items():
        found = _difference(name, outputs[name], _in_the_models_layout(stored, outputs[name], rules), rules)
        matches.append(Match(case.name, name, found.largest, found.problem))
    return matches


def output_difference(outputs: Outputs, expected: Outputs, rules: Golden) -> Difference:
    found = [_difference(name, outputs.get(name), array, rules) for name, array in expected.items()]
    problem = next((each.problem for each in found if each.problem), None)
    return Difference(max((each.largest for each in found), default=0), problem)


def _difference(name: str, actual: Array | None, expected: Array, rules: Golden) -> Difference:
    if actual is None:
        return Difference(inf, f"there is no output {name!r}")
    if actual.shape != expected.shape:
        same_sizes = actual.ndim == 4 and sorted(actual.shape) == sorted(expected.shape)
        hint = "; if only the layout differs, set golden.output_layout in model.yaml" if same_sizes else ""
        return Difference(
            inf, f"output {name!r} has shape {list(actual.shape)}, not {list(expected.shape)}{hint}"
        )
    found = compare(actual, expected, Tolerance(rules.atol, rules.rtol))
    if (where := found.worst) is None:
        return Difference(found.largest, None)
    return Difference(
        found.largest,
        f"output {name!r} differs by up to {found.largest_past:.3g} (at {list(where)} it is "
        f"{actual[where]!s}, not {expected[where]!s}), past rtol {rules.rtol:g} and atol {rules.atol:g}",
    )


def _in_the_models_layout(expected: Array, actual: Array, rules: Golden) -> Array:
    if rules.output_layout is None or expected.ndim != 4:
        return expected
    turned = expected.transpose(_TO_THE_OTHER_LAYOUT[rules.output_layout])
    return turned if turned.shape == actual.shape else expected
