"""Which tensor each step reads. Every error here is a `LoadError` about `pipeline.yaml`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

from oarlock.errors import LoadError, quote, suggest
from oarlock.serving.pipelines.ops import BuiltinOp
from oarlock.serving.pipelines.schema import PipelineFile, PipelineStep
from oarlock.spec.signature import Signature

REQUEST = -1
Actor = BuiltinOp | Signature
"""What a step is: an op, or the signature of a model."""


@dataclass(frozen=True, slots=True)
class Link:
    step: int
    name: str | None
    """None leaves it to the step's results, or for the request to the model that it leads to."""


def refusal(steps: Sequence[PipelineStep], at: int, problem: object) -> LoadError:
    return LoadError(f"pipeline.yaml: step {at + 1} ({steps[at].title}): {problem}")


def read_link(source: str, steps: Sequence[PipelineStep]) -> Link:
    """`request.NAME`, `STEP` or `STEP.OUTPUT`. A tensor's name may hold dots."""
    titles = [step.title for step in steps]
    title, _, name = (source, "", "") if source in titles else source.partition(".")
    if title == "request" and name:
        return Link(REQUEST, name)
    if title not in titles:
        choices = [*dict.fromkeys(titles), "request.NAME"]
        raise LoadError(f"the source {quote(source)} names no step; {suggest(title, choices)}")
    if titles.count(title) > 1:
        raise LoadError(f"several steps are called {title!r}; give each a `name`.")
    return Link(titles.index(title), name or None)


def link_steps(file: PipelineFile, actors: Sequence[Actor]) -> list[dict[str, Link]]:
    links = []
    for at in range(len(file.steps)):
        try:
            links.append(_links_of(file.steps, actors, at))
        except LoadError as error:
            raise refusal(file.steps, at, error) from None
    return links


def _links_of(steps: Sequence[PipelineStep], actors: Sequence[Actor], at: int) -> dict[str, Link]:
    actor = actors[at]
    links = {name: read_link(source, steps) for name, source in steps[at].inputs.items()}
    known = actor.input_names if isinstance(actor, BuiltinOp) else actor.raw_inputs
    for name in links:
        if name not in known:
            raise LoadError(f"it has no input {quote(name)}; {suggest(name, known)}")
    if isinstance(actor, BuiltinOp):
        return {"x": Link(at - 1, None)} | links

    unlinked = [name for name in actor.inputs if name not in links]
    is_first_model = all(isinstance(earlier, BuiltinOp) for earlier in actors[:at])
    if at == 0 or (links and is_first_model):
        return {name: Link(REQUEST, name) for name in unlinked} | links
    if links and unlinked:
        raise LoadError(f"input {unlinked[0]!r} has no source; add it to `inputs`.")
    return links or {name: Link(at - 1, name if len(unlinked) > 1 else None) for name in unlinked}


def running_order(steps: Sequence[PipelineStep], links: Sequence[Mapping[str, Link]]) -> list[int]:
    needs = {at: {link.step for link in own.values()} - {REQUEST} for at, own in enumerate(links)}
    try:
        return list(TopologicalSorter(needs).static_order())
    except CycleError as error:
        cycle = " -> ".join(steps[at].title for at in error.args[1])
        raise LoadError(f"pipeline.yaml: the steps form a cycle: {cycle}.") from None
