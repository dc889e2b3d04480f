"""A pipeline's steps against its models' signatures: its own signature, or why the steps do not fit."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from oarlock.errors import InvalidInput, LoadError, quote, suggest
from oarlock.serving.pipelines.links import (
    REQUEST,
    Actor,
    Link,
    link_steps,
    read_link,
    refusal,
    running_order,
)
from oarlock.serving.pipelines.ops import KEEP_THE_SHAPE, RESULT, BuiltinOp, TensorType
from oarlock.serving.pipelines.schema import PipelineFile
from oarlock.spec.description import InputSpec, OutputSpec
from oarlock.spec.image_plan import plan_for
from oarlock.spec.shapes import agree
from oarlock.spec.signature import Signature
from oarlock.spec.tensors import DTYPES

Place = tuple[int, str]
"""A step, or `REQUEST`, and the name of one of its tensors."""


@dataclass(frozen=True, slots=True)
class Wiring:
    inputs: tuple[InputSpec, ...]
    outputs: tuple[OutputSpec, ...]
    reads: dict[int, dict[str, Place]]
    """For each step, in running order, where each of its inputs comes from."""
    returns: dict[str, Place]


def wire(file: PipelineFile, actors: Sequence[Actor]) -> Wiring:
    return _Wirer(file, actors).wiring()


class _Wirer:
    def __init__(self, file: PipelineFile, actors: Sequence[Actor]) -> None:
        self._file = file
        self._actors = actors
        self._links = link_steps(file, actors)
        self._order = running_order(file.steps, self._links)
        self._inputs = self._request_inputs()
        self._kinds = {
            REQUEST: {name: TensorType(spec.dtype, spec.shape) for name, spec in self._inputs.items()}
        }

    def wiring(self) -> Wiring:
        reads = {}
        for at in self._order:
            try:
                reads[at] = {name: self._place(link, name) for name, link in self._links[at].items()}
                self._kinds[at] = self._results(self._actors[at], reads[at])
            except (InvalidInput, LoadError) as error:
                raise refusal(self._file.steps, at, error) from None
        returns = self._returns()
        kinds = {name: self._kinds[step][tensor] for name, (step, tensor) in returns.items()}
        outputs = tuple(OutputSpec(name, kind.dtype, kind.shape) for name, kind in kinds.items())
        return Wiring(tuple(self._inputs.values()), outputs, reads, returns)

    def _request_inputs(self) -> dict[str, InputSpec]:
        """Each input takes its spec from a model that it leads to, preferring one that reads it directly."""
        inputs: dict[str, InputSpec] = {}
        for at in sorted(range(len(self._actors)), key=lambda at: isinstance(self._actors[at], BuiltinOp)):
            for port, link in self._links[at].items():
                if link.step == REQUEST:
                    spec = self._taken_by(at, port) or InputSpec("x", "float32", None)
                    name = link.name or spec.name
                    self._links[at][port] = Link(REQUEST, name)
                    first = inputs.setdefault(name, replace(spec, name=name))
                    if first.image != spec.image:  # One model's settings would be wrong for the other.
                        inputs[name] = replace(first, image=None)
        return inputs

    def _taken_by(self, at: int, port: str) -> InputSpec | None:
        actor, step = self._actors[at], self._file.steps[at]
        if isinstance(actor, Signature):
            return self._ports(actor, self._links[at])[port]
        if step.op not in (*KEEP_THE_SHAPE, "transpose"):
            return None
        spec = next(filter(None, (self._taken_by(*reader) for reader in self._readers_of(at))), None)
        if spec is None or step.op != "transpose":
            return spec and replace(spec, range=None, sparse=None, ragged=None, product_width=0)
        return _before_transpose(spec, step.perm)

    def _readers_of(self, at: int) -> Iterator[tuple[int, str]]:
        for reader, links in enumerate(self._links):
            yield from ((reader, port) for port, link in links.items() if link.step == at)

    @staticmethod
    def _ports(model: Signature, linked: Mapping[str, object]) -> Mapping[str, InputSpec]:
        """A step that links a sparse input's indices passes the two raw tensors."""
        return model.inputs if linked.keys() <= model.inputs.keys() else model.raw_inputs

    def _place(self, link: Link, port: str = "") -> Place:
        results = self._kinds[link.step]
        name = link.name or (next(iter(results)) if len(results) == 1 else port)
        if name in results:
            return link.step, name
        title = "the request" if link.step == REQUEST else self._file.steps[link.step].title
        if link.name:
            raise LoadError(f"{title} gives no {quote(name)}; {suggest(name, results)}")
        raise LoadError(
            f"{title} gives {list(results)}; pick one in `inputs`, as {title}.{next(iter(results))}."
        )

    def _results(self, actor: Actor, reads: Mapping[str, Place]) -> dict[str, TensorType]:
        kinds = {port: self._kinds[step][name] for port, (step, name) in reads.items()}
        sparse = [
            port for port, (step, name) in reads.items() if step == REQUEST and self._inputs[name].sparse
        ]
        if isinstance(actor, BuiltinOp):
            if sparse:
                raise LoadError("an op cannot read a sparse input.")
            masks = [name for name in self._inputs if "mask" in name]
            if masks and "mask" in set(actor.input_names) - reads.keys():
                raise LoadError(
                    f"without a mask it would average the padding; add `mask: request.{masks[0]}`."
                )
            return actor.results(kinds)
        for port, kind in kinds.items():
            spec = self._ports(actor, reads)[port]
            if not _converts(kind.dtype, spec.dtype) or not agree(kind.shape, spec.shape):
                raise LoadError(f"input {port!r} takes {_shown(spec)}, and its source gives {_shown(kind)}.")
        return {name: TensorType(spec.dtype, spec.shape) for name, spec in actor.outputs.items()}

    def _returns(self) -> dict[str, Place]:
        steps, last = self._file.steps, len(self._file.steps) - 1
        if not self._file.outputs:
            is_named_op = steps[last].op and steps[last].name
            names = {
                name: steps[last].title if is_named_op and name == RESULT else name
                for name in self._kinds[last]
            }
            return {public: (last, name) for name, public in names.items()}
        returns = {}
        for name, source in self._file.outputs.items():
            try:
                returns[name] = step, tensor = self._place(read_link(source, steps))
                if step == REQUEST and self._inputs[tensor].sparse:
                    raise LoadError("a sparse input cannot be an output.")
            except LoadError as error:
                raise LoadError(f"pipeline.yaml: outputs.{name}: {error}") from None
        return returns


def _before_transpose(spec: InputSpec, perm: Sequence[int]) -> InputSpec:
    """The input that `perm` turns into `spec`. An image keeps its settings, in the other layout."""
    shape = (-1,) * len(perm) if spec.shape is None else spec.shape
    if len(shape) != len(perm):
        return InputSpec(spec.name, spec.dtype, None)
    order = [perm.index(axis) for axis in range(len(perm))]
    before = InputSpec(spec.name, spec.dtype, tuple(shape[axis] for axis in order))
    if spec.image is None:
        return before
    try:
        after = plan_for(replace(spec, shape=shape)).axes
        axes = "".join(after[axis] for axis in order)
        size = spec.image.size
        changes = {
            "layout": "NHWC" if axes.endswith("C") else "NCHW",
            "size": size[::-1] if size and axes.index("W") < axes.index("H") else size,
        }
        with_image = replace(before, image=spec.image.model_copy(update=changes))
        plan_for(with_image)
    except InvalidInput:
        return before  # Before the transpose, the dimensions fit no image layout.
    return with_image


def _converts(given: str, taken: str) -> bool:
    """Values are checked again at run time, so only a cast that would nearly always fail is refused."""
    if "string" in (given, taken):
        return given == taken
    return DTYPES[given].kind != "f" or DTYPES[taken].kind == "f"


def _shown(tensor: TensorType | InputSpec) -> str:
    return tensor.dtype if tensor.shape is None else f"{tensor.dtype} {list(tensor.shape)}"
