"""GET /models: what is served."""

import asyncio
from typing import Literal

from fastapi import APIRouter, Response
from pydantic import BaseModel, Field

from oarlock.api.http.errors import documented
from oarlock.api.native.predict_schema import PredictRequest
from oarlock.codecs.json_tensors import write_tensor
from oarlock.codecs.json_writer import json_pieces
from oarlock.errors import Unavailable
from oarlock.serving.registry.entry import Entry, Phase
from oarlock.serving.registry.manager import Registry
from oarlock.spec.description import InputSpec, OutputSpec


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


class ModelInfo(BaseModel):
    name: str
    version: str
    state: Phase
    error: str | None
    backend: Literal["paddle", "onnx", "pipeline"] | None = Field(
        description="Null where no model file was found."
    )
    device: str | None = Field(description="The one really in use; null while none is.")
    inputs: list[TensorInfo]
    outputs: list[TensorInfo]
    batching: BatchingInfo
    workers: list[WorkerInfo]
    notes: list[str] = Field(description="What `auto` chose, fallbacks taken and warnings.")


class ModelList(BaseModel):
    models: list[ModelInfo]


def describe(entry: Entry) -> ModelInfo:
    report, status = entry.servable and entry.servable.report, entry.status()
    description = report and report.description
    return ModelInfo(
        name=entry.name,
        version=entry.version,
        state=entry.state,
        error=entry.error,
        backend=entry.source.backend,
        device=description.device if description else None,
        inputs=[_tensor(spec) for spec in description.inputs] if description else [],
        outputs=[_tensor(spec) for spec in description.outputs] if description else [],
        batching=BatchingInfo(
            enabled=report.batching.batches if report else False,
            reason=report.batching.reason if report else "The model is not loaded.",
            max_size=status.max_batch_size,
        ),
        workers=[WorkerInfo(pid=worker.pid, state=worker.state) for worker in status.workers],
        notes=list(description.notes) if description else [],
    )


def _tensor(spec: InputSpec | OutputSpec) -> TensorInfo:
    sparse = isinstance(spec, InputSpec) and spec.sparse is not None
    shape = None if spec.shape is None else list(spec.shape)
    return TensorInfo(name=spec.name, dtype=spec.dtype, shape=shape, sparse=sparse)


def router(registry: Registry) -> APIRouter:
    routes = APIRouter(tags=["Models"], responses=documented("unauthorized"))

    @routes.get("/models", summary="Every version of every model")
    async def list_models() -> ModelList:
        return ModelList(models=[describe(entry) for entry in registry.entries()])

    @routes.get(
        "/models/{name}", summary="The version that requests reach", responses=documented("not_found")
    )
    async def get_model(name: str, version: str | None = None) -> ModelInfo:
        """Where no version is ready, the one that says why."""
        return describe(registry.find(name, version))

    @routes.get(
        "/models/{name}/example",
        summary="A valid body for POST /predict",
        response_model=PredictRequest,
        responses=documented("not_found", "unavailable"),
    )
    async def get_example(name: str, version: str | None = None) -> Response:
        """Its inputs are those of the first golden case, or else made up."""
        entry = registry.find(name, version)
        if entry.servable is None:
            raise Unavailable(entry.why_unavailable())
        inputs = {name: write_tensor(tensor) for name, tensor in entry.servable.example.items()}
        body = {"model": entry.name, **({"version": entry.version} if version else {}), "inputs": inputs}
        return Response(await asyncio.to_thread(b"".join, json_pieces(body)), media_type="application/json")

    return routes
