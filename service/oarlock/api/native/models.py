"""GET /models: what is served."""

import asyncio
from math import isfinite
from typing import Literal

import orjson
from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field

from oarlock.api.http.errors import documented
from oarlock.api.http.routes import grant_of
from oarlock.api.native.predict_schema import PredictRequest
from oarlock.codecs.json_tensors import write_tensor
from oarlock.codecs.json_writer import json_pieces
from oarlock.errors import InvalidInput
from oarlock.serving.engine import Engine
from oarlock.serving.registry.entry import Entry, Phase
from oarlock.serving.registry.lineup import Lineup
from oarlock.serving.registry.manager import Registry
from oarlock.spec.description import InputSpec, OutputSpec
from oarlock.tasks import catalog
from oarlock.tasks.forms import write_items
from oarlock.tasks.items import Kind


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
    device: str | None = Field(description="The one really in use; null while none is.")
    task: str | None = Field(
        description="The task route that it answers on.", examples=[*catalog.routes(), "rerank"]
    )
    takes: Kind | None = Field(description="The items that it takes, besides tensors.")
    steps: list[str] = Field(description="What its task does, as read from the export.")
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


class ModelList(BaseModel):
    models: list[ModelInfo]


def describe(entry: Entry, registry: Registry) -> ModelInfo:
    """An idle version is described as it was when it was last loaded, if it ever was."""
    known = entry.known
    report, task, status = known and known.report, known and known.task, entry.status()
    description, lineup = report and report.description, registry.lineup(entry.name)
    runtime = description.details.get("runtime") if description else None
    remarks = [task and task.refusal, entry.wait and entry.wait.note, lineup.routing_error]
    return ModelInfo(
        name=entry.name,
        version=entry.version,
        state=entry.state,
        error=entry.error,
        backend=entry.source.backend,
        runtime=runtime and runtime.split()[0].lower(),
        device=description.device if description else None,
        task=entry.route,
        takes=task.takes if task else None,
        steps=list(task.steps) if task else [],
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


def _shadow(lineup: Lineup) -> ShadowInfo | None:
    if (entry := lineup.shadow_entry()) is None:
        return None
    largest, counts = entry.agreement.largest_difference, entry.agreement.counts
    return ShadowInfo(
        version=entry.version, largest_difference=largest if isfinite(largest) else None, **counts
    )


def router(engine: Engine) -> APIRouter:
    routes, registry = APIRouter(tags=["Models"], responses=documented("unauthorized")), engine.registry

    @routes.get("/models", summary="Every version of every model", response_model=ModelList)
    async def list_models(request: Request) -> Response:
        models = [describe(entry, registry) for entry in registry.entries(grant_of(request))]
        return Response(ModelList(models=models).model_dump_json(), media_type="application/json")

    @routes.get(
        "/models/{name}", summary="The version that requests reach", responses=documented("not_found")
    )
    async def get_model(request: Request, name: str, version: str | None = None) -> ModelInfo:
        """Where no version is ready, the one that says why."""
        return describe(registry.find(name, version, grant_of(request)), registry)

    @routes.get(
        "/models/{name}/example",
        summary="A valid body for POST /predict, or for the model's task route",
        response_model=PredictRequest,
        responses=documented("invalid_input", "not_found", "unavailable"),
    )
    async def get_example(
        request: Request, name: str, version: str | None = None, task: bool = False
    ) -> Response:
        """Its inputs are those of the first golden case, or else made up. It loads an idle model."""
        entry, servable = await engine.loaded(name, version, grant_of(request))
        head = {"model": entry.name, **({"version": entry.version} if version else {})}
        if task:
            item = servable.task and servable.task.example
            if not item or (given := write_items([item])) is None:
                raise InvalidInput(f"Model {entry.name!r} has no example item; leave `task` out for tensors.")
            return Response(orjson.dumps(head | {"input": given}), media_type="application/json")
        inputs = {name: write_tensor(tensor) for name, tensor in servable.example.items()}
        text = await asyncio.to_thread(b"".join, json_pieces(head | {"inputs": inputs}))
        return Response(text, media_type="application/json")

    return routes
