"""A pipeline wired to the versions of its models that are live at one moment."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from time import monotonic

from oarlock.errors import OarlockError
from oarlock.host.threads import COMPUTING, offload
from oarlock.serving.call import step_of
from oarlock.serving.engine import Engine
from oarlock.serving.pipelines.links import REQUEST, Actor
from oarlock.serving.pipelines.ops import BuiltinOp
from oarlock.serving.pipelines.schema import PipelineFile
from oarlock.serving.pipelines.wiring import wire
from oarlock.serving.registry.entry import Entry
from oarlock.serving.request import Request
from oarlock.serving.servable import Servable
from oarlock.serving.terms import Terms
from oarlock.spec.description import Description
from oarlock.spec.limits import Limit
from oarlock.spec.manifest import Manifest
from oarlock.spec.overrides import apply_overrides, public_name
from oarlock.spec.signature import Signature
from oarlock.spec.tensors import Array, Coo, Outputs, Tensor, Tensors, dense_bytes
from oarlock.tasks.packed import PackedTask


class Outdated(Exception):
    """One of the plan's models has been replaced or unloaded."""


class PipelinePlan:
    def __init__(
        self,
        file: PipelineFile,
        ops: Mapping[int, BuiltinOp],
        entries: Mapping[int, Entry],
        manifest: Manifest,
    ) -> None:
        """`ops` and `entries` are by step. Raises `LoadError` where the steps do not fit."""
        self.models: dict[int, Servable] = {
            at: entry.servable for at, entry in entries.items() if entry.servable
        }
        actors: Sequence[Actor] = [ops.get(at) or self.models[at].signature for at in range(len(file.steps))]
        self.wiring = wire(file, actors)
        devices = dict.fromkeys(model.report.description.device for model in self.models.values())
        own = Description(",".join(devices) or "cpu", self.wiring.inputs, self.wiring.outputs)
        uses = dict.fromkeys(f"{entry.name} version {entry.version}" for entry in entries.values())
        notes = (f"Runs {', '.join(uses)}.",) if uses else ()
        self.description = replace(apply_overrides(own, manifest), notes=notes)
        self.signature = Signature(self.description.inputs, self.description.outputs)
        self._steps, self._ops, self._entries, self._manifest = file.steps, ops, entries, manifest

    def task(self) -> PackedTask | None:
        """Items for /predict are prepared as for the models that read the request, if those agree."""
        tasks = {
            at: task
            for at in self.wiring.reads
            if at in self.models and (task := self.models[at].task) and self._is_fed_by_request(at)
        }
        for at, task in tasks.items():
            reads, title = self.wiring.reads[at], self._steps[at].title
            public = {
                port: public_name(name, self._manifest.inputs)
                for port, (step, name) in reads.items()
                if step == REQUEST
            }
            is_whole = public == {name: name for name in self.signature.inputs} and len(public) == len(reads)
            if is_whole and task.takes != "anything":
                if others := [each for each in tasks if _prepare_unlike(task, tasks[each])]:
                    why = (
                        f"{title} and {self._steps[others[0]].title} prepare items differently; send tensors."
                    )
                    return PackedTask(None, refusal=why)
                return replace(task, route=None, role=None, steps=())
            if task.takes in ("pictures", None):
                # Default preprocessing in place of the export's would give wrong answers.
                why = f"Its inputs differ from those of {title}, so it needs its own `image:`."
                return PackedTask(None, refusal=why)
        return None

    def _is_fed_by_request(self, at: int) -> bool:
        """Directly, or through ops."""
        sources = {step for step, _ in self.wiring.reads[at].values()}
        return REQUEST in sources or any(map(self._is_fed_by_request, sources & self._ops.keys()))

    def serves_requests_for(self, earlier: "PipelinePlan") -> bool:
        """Whether it reads a request to the same tensors, and still has every output."""
        reads, read = (
            {spec.name: (spec.dtype, spec.shape, spec.image) for spec in plan.description.inputs}
            for plan in (self, earlier)
        )
        return reads == read and self.signature.outputs.keys() >= earlier.signature.outputs.keys()

    async def run(self, tensors: Tensors, call: Terms, engine: Engine) -> Outputs:
        names = {spec.name: public_name(spec.name, self._manifest.inputs) for spec in self.wiring.inputs}
        values: dict[int, Tensors] = {REQUEST: {own: tensors[public] for own, public in names.items()}}
        for at, reads in self.wiring.reads.items():
            inputs = {port: values[step][name] for port, (step, name) in reads.items()}
            try:
                if at in self._ops:
                    values[at] = await self._run_op(self._ops[at], inputs, call, engine.tensor_limit)
                else:
                    values[at] = await self._run_model(at, inputs, call, engine)
            except OarlockError as error:
                raise type(error)(f"Step {at + 1} ({self._steps[at].title}): {error}") from None
        return {
            public_name(name, self._manifest.outputs): _dense(values[step][tensor], engine.tensor_limit)
            for name, (step, tensor) in self.wiring.returns.items()
        }

    async def _run_model(self, at: int, inputs: dict[str, Tensor], call: Terms, engine: Engine) -> Outputs:
        if self._entries[at].phase != "ready":
            raise Outdated
        with step_of(call, self._entries[at]) as step:
            return (await engine.answer(step, Request(inputs))).outputs

    async def _run_op(self, op: BuiltinOp, inputs: dict[str, Tensor], call: Terms, limit: Limit) -> Outputs:
        def run() -> Outputs:
            return op.run({port: _dense(tensor, limit) for port, tensor in inputs.items()})

        started = monotonic()
        outputs = await offload(sum(dense_bytes(t.shape, t.dtype) for t in inputs.values()), COMPUTING, run)
        call.run_seconds += monotonic() - started
        if monotonic() > call.deadline:
            raise call.expired()
        return outputs


def _prepare_unlike(task: PackedTask, other: PackedTask) -> bool:
    if other.refusal:
        return True
    return other.takes == task.takes and other.preparation_key not in (None, task.preparation_key)


def _dense(tensor: Tensor, limit: Limit) -> Array:
    if not isinstance(tensor, Coo):
        return tensor
    limit.check(dense_bytes(tensor.shape, tensor.dtype), "Made dense, the sparse input")
    return tensor.to_dense()
