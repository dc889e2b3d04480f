"""GET /models: what is served."""

import asyncio

import orjson
from fastapi import APIRouter, Response
from pydantic import BaseModel

from oarlock.api.http.errors import documented
from oarlock.api.http.routes import Listed
from oarlock.api.native.predict_schema import PredictRequest
from oarlock.codecs.json_tensors import write_tensor
from oarlock.codecs.json_writer import json_pieces
from oarlock.errors import InvalidInput
from oarlock.serving.listing import ModelInfo
from oarlock.tasks.forms import write_items


class ModelList(BaseModel):
    models: list[ModelInfo]


def router() -> APIRouter:
    routes = APIRouter(tags=["Models"], responses=documented("unauthorized"))

    @routes.get("/models", summary="Every version of every model", response_model=ModelList)
    async def list_models(listing: Listed) -> Response:
        models = list(map(listing.describe, listing.entries()))
        return Response(ModelList(models=models).model_dump_json(), media_type="application/json")

    @routes.get(
        "/models/{name}", summary="The version that requests reach", responses=documented("not_found")
    )
    async def get_model(listing: Listed, name: str, version: str | None = None) -> ModelInfo:
        """One model. Where no version is ready, this is the version whose state explains why."""
        return listing.describe(listing.find(name, version))

    @routes.get(
        "/models/{name}/example",
        summary="A valid body for POST /predict, or for the model's task route",
        response_model=PredictRequest,
        responses=documented("invalid_input", "not_found", "unavailable"),
    )
    async def get_example(
        listing: Listed, name: str, version: str | None = None, task: bool = False
    ) -> Response:
        """Its inputs are those of the first golden case, or else made up. It loads an idle model."""
        entry, servable = await listing.find_loaded(name, version)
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
