"""What is served, as one key may see it. The protocols ask this, and never the registry."""

from math import isfinite
from typing import Literal

from pydantic import BaseModel, Field

from oarlock.errors import Unavailable
from oarlock.serving.call import Call
from oarlock.serving.engine import Engine
from oarlock.serving.grants import EVERYTHING, Grant
from oarlock.serving.registry.entry import Entry, Phase
from oarlock.serving.registry.lineup import ModelVersions
from oarlock.serving.servable import Servable
from oarlock.spec.description import InputSpec, OutputSpec
from oarlock.tasks import catalog
from oarlock.tasks.items import Kind

__all__ = ["Entry", "Listing", "ModelInfo", "TensorInfo"]


class TensorInfo(BaseModel):
    name: str
    dtype: str
    shape: list[int] | None = Field(description="-1 is a dynamic dimension, and null an unknown rank.")
    sparse: bool


class BatchingInfo(BaseModel):
    enabled: bool
    reason: str
    max_size: int


class WorkerInfo(BaseModel):
    pid: int | None
    state: str = Field(examples=["ready", "restarting"])
    shared: bool = Field(description="Other small models may run in the same process.")


class ShadowInfo(BaseModel):
    version: str
    same: int
    different: int
    failed: int
    skipped: int
    largest_difference: float | None = Field(description="Null where answers differed in more than numbers.")


class ModelInfo(BaseModel):
    name: str
    version: str
    state: Phase
    error: str | None
    backend: Literal["paddle", "onnx", "pipeline"] | None = Field(
        description="Null where no model file was found."
    )
    runtime: str | None = Field(description="The one in use.", examples=["onnxruntime", "paddle", "openvino"])
    runtime_choice: Literal["own", "asked", "measured"] | None = Field(
        description="It is the file's own, model.yaml asks for it, or `oarlock tune` has measured it."
    )
    device: str | None = Field(description="The one really in use; null while none is.")
    task: str | None = Field(
        description="The task route that it answers on.", examples=[*catalog.routes(), "rerank"]
    )
    takes: Kind | None = Field(description="The items that it takes, besides tensors.")
    steps: list[str] = Field(description="What its task does, as read from the export.")
    pooling: str | None = Field(description="Of a text embedder. With `splade`, its vectors are sparse.")
    scan_fields: int | None = Field(description="The values in each point of a scan.")
    license: str | None = Field(description="As the export states it.")
    inputs: list[TensorInfo]
    optional_inputs: list[TensorInfo]
    outputs: list[TensorInfo]
    batching: BatchingInfo
    workers: list[WorkerInfo]
    aliases: dict[str, str] = Field(description="The model's, like `traffic` and `shadow`.")
    traffic: dict[str, float] = Field(description="Per cent of the requests that name no version.")
    shadow: ShadowInfo | None
    routing_error: str | None = Field(
        description="What in the model's model.yaml or config.pbtxt is not in force."
    )
    notes: list[str] = Field(description="What `auto` chose, fallbacks taken and warnings.")


class Listing:
    def __init__(self, engine: Engine, grant: Grant = EVERYTHING) -> None:
        self._engine, self._registry, self._grant = engine, engine.registry, grant

    def entries(self) -> list[Entry]:
        return list(self._registry.entries(self._grant))

    def defaults(self) -> list[Entry]:
        """Of each model, the version that requests reach."""
        entries = (each.default_entry() for each in self._registry.lineups() if self._grant.shows(each.name))
        return sorted(filter(None, entries), key=lambda entry: entry.name)

    def find(self, name: str, version: str | None = None) -> Entry:
        """Where no version is ready, this gives the version whose state explains why."""
        return self._registry.find(name, version, self._grant)

    def find_ready(self, name: str, version: str | None = None) -> Entry:
        entry = self.find(name, version)
        if not entry.can_answer:
            raise Unavailable(entry.why_unavailable())
        return entry

    async def find_loaded(self, name: str, version: str | None) -> tuple[Entry, Servable]:
        """As `find`, but an idle version is loaded first."""
        while (entry := self.find(name, version)).is_awaited:
            with Call() as call:
                call.allow(entry.source.manifest.timeout_ms)
                await self._engine.wait_for_load(call, entry)
        if entry.servable is None or entry.phase != "ready":
            raise Unavailable(entry.why_unavailable())
        return entry, entry.servable

    def describe(self, entry: Entry) -> ModelInfo:
        return _describe(entry, self._registry.lineup(entry.name))

    async def load(self, name: str) -> None:
        """The caller has checked the admin key, as for `unload`."""
        await self._registry.load(name)

    async def unload(self, name: str) -> None:
        await self._registry.unload(name)


def _describe(entry: Entry, lineup: ModelVersions) -> ModelInfo:
    """An idle version is described as it was when it was last loaded, if it ever was."""
    known = entry.known
    report, task, status = known and known.report, known and known.task, entry.status()
    description = report and report.description
    runtime = description.details.get("runtime") if description else None
    metadata = description.details.get("metadata", {}) if description else {}
    facts, manifest = task.facts if task else {}, entry.source.manifest
    is_own = manifest.runtime in ("auto", "native")
    remarks = [task and (task.refusal or task.advice), entry.wait and entry.wait.note, lineup.routing_error]
    return ModelInfo(
        name=entry.name,
        version=entry.version,
        state=entry.state,
        error=entry.error,
        backend=entry.source.backend,
        runtime=runtime and runtime.split()[0].lower(),
        runtime_choice=runtime and ("measured" if status.is_tuned else "own" if is_own else "asked"),
        device=description.device if description else None,
        task=entry.route,
        takes=task.takes if task else None,
        steps=list(task.steps) if task else [],
        pooling=facts.get("pooling"),
        scan_fields=manifest.scan.fields if manifest.scan else None,
        license=facts.get("license") or metadata.get("license"),
        inputs=[_tensor(spec) for spec in description.inputs] if description else [],
        optional_inputs=[_tensor(spec) for spec in description.optional_inputs] if description else [],
        outputs=[_tensor(spec) for spec in description.outputs] if description else [],
        batching=BatchingInfo(
            enabled=report.batching.batches if report else False,
            reason=report.batching.reason if report else "The model is not loaded.",
            max_size=status.max_batch_size,
        ),
        workers=[
            WorkerInfo(pid=each.pid, state=each.state, shared=each.is_shared) for each in status.workers
        ],
        aliases={alias: str(number) for alias, number in lineup.routing.aliases.items()},
        traffic={str(number): share for number, share in lineup.traffic.items()},
        shadow=_shadow(lineup),
        routing_error=lineup.routing_error,
        notes=[*(description.notes if description else ()), *filter(None, remarks)],
    )


def _tensor(spec: InputSpec | OutputSpec) -> TensorInfo:
    sparse = isinstance(spec, InputSpec) and spec.sparse is not None
    shape = None if spec.shape is None else list(spec.shape)
    return TensorInfo(name=spec.name, dtype=spec.dtype, shape=shape, sparse=sparse)


def _shadow(lineup: ModelVersions) -> ShadowInfo | None:
    if (entry := lineup.shadow_entry()) is None:
        return None
    largest, counts = entry.agreement.largest_difference, entry.agreement.counts
    return ShadowInfo(
        version=entry.version, largest_difference=largest if isfinite(largest) else None, **counts
    )
