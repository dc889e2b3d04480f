"""/tei/NAME/embed and TEI's other routes, so that a client only needs a new base URL."""

import re
from functools import partial
from typing import Any

import orjson
from fastapi import APIRouter, Response
from pydantic import ValidationError

from oarlock.api.http.errors import error_response, status_of
from oarlock.api.http.exchange import Exchange, json_list
from oarlock.api.http.routes import Handler, Listed, Routes
from oarlock.api.tei import replies, schema
from oarlock.api.tei.schema import EmbedBody, Empty, Info, PredictBody, RerankBody, TeiBody, TeiError
from oarlock.errors import InvalidInput, ModelError, NotFound, OarlockError, TooLarge
from oarlock.host.threads import PARSING, offload
from oarlock.serving.request import Request
from oarlock.spec.yaml_files import explain
from oarlock.tasks.packed import PackedTask
from oarlock.tasks.stages import Render
from oarlock.version import VERSION

_PATH = re.compile(rf"{schema.PREFIX}([^/]+)(?:/+({'|'.join(schema.BODIES)}))?/?")
_ERRORS: dict[str, tuple[int | None, Any]] = {
    "invalid_input": (422, "Validation"),
    "model_error": (424, "Backend"),
    "worker_crashed": (424, "Backend"),
    "internal": (None, "Backend"),
    "timeout": (None, "Backend"),
    "overloaded": (429, "Overloaded"),
    "rate_limited": (429, "Overloaded"),
    "unavailable": (503, "Unhealthy"),
}
_LACKING = ("/embed_all", "/tokenize", "/decode", "/similarity")
_ONLY_LABEL = "LABEL_0"


class Tei(Routes):
    operations = schema.OPERATIONS
    prefixes = (schema.PREFIX,)

    def handler(self, path: str) -> Handler | None:
        if path.startswith(schema.PREFIX) and path.endswith(_LACKING) and path.count("/") > 2:
            return _refuse
        found = _PATH.fullmatch(path)
        return partial(self._answer, found[1], found[2]) if found else None

    async def _answer(self, name: str, action: str | None, exchange: Exchange) -> None:
        """With no `action`, it is the model's own, as at the root of a TEI server."""
        engine, call = self.engine, exchange.call
        engine.expect(call, name)
        data = await exchange.read_body(engine.body_limit, lambda _: engine.refuse_early(call, name))
        task = (await engine.route(call, name)).task
        actions = _actions_of(name, task)
        if action not in (None, *actions):
            raise ModelError(f"Model {name!r} cannot answer /{action}; it answers /{actions[0]}.")
        body = await offload(len(data), PARSING, _read, schema.BODIES[action or actions[0]], data)
        del data
        texts = body.texts()
        if not (texts and all(each.text or each.pair for each in texts)):
            raise Empty("The texts cannot be empty.")
        if len(texts) > schema.MOST_TEXTS:
            raise TooLarge(f"The request has {len(texts)} texts; send at most {schema.MOST_TEXTS} at a time.")
        engine.tensor_limit.check(sum(len(each.text) for each in texts), "The texts")
        assert task is not None
        request = Request(items=texts, options=body.options(), wants="results", render=_render(body, task))
        rendered = (await engine.answer(call, request)).rendered
        if isinstance(body, RerankBody):
            best = sorted(range(len(texts)), key=lambda at: -rendered[at])
            echo = [{"text": each.pair} if body.return_text else {} for each in texts]
            await exchange.reply(
                orjson.dumps([{"index": at, **echo[at], "score": rendered[at]} for at in best])
            )
        elif isinstance(body, PredictBody) and not body.is_batch:
            await exchange.reply(rendered[0])
        else:
            await exchange.reply_pieces(json_list(rendered))

    def router(self) -> APIRouter:
        routes = APIRouter(
            tags=["TEI"], responses={code: schema.ERRORS[code] for code in (401, 404, 424, 503)}
        )

        @routes.get(
            f"{schema.PREFIX}{{name}}/health", summary="Whether it can answer", response_class=Response
        )
        async def health(listing: Listed, name: str) -> Response:
            try:
                listing.find_ready(name)
            except OarlockError as error:
                return self.refusal(error)
            return Response()

        @routes.get(f"{schema.PREFIX}{{name}}/info", summary="A model, in TEI's format", response_model=Info)
        async def info(listing: Listed, name: str) -> Info | Response:
            try:
                entry, servable = await listing.find_loaded(name, None)
                _actions_of(name, task := servable.task)
            except OarlockError as error:
                return self.refusal(error)
            assert task is not None
            manifest = entry.source.manifest
            return Info(
                model_id=entry.name,
                model_dtype={"fp32": "float32", "fp16": "float16", "bf16": "bfloat16"}.get(
                    manifest.precision, "int8"
                ),
                served_model_name=entry.name,
                model_type=_model_type(task),
                max_input_length=task.facts["max_tokens"],
                max_batch_tokens=max(servable.status().max_batch_tokens, task.facts["max_tokens"]),
                max_batch_requests=servable.status().max_batch_size,
                max_concurrent_requests=manifest.batching.max_queue,
                tokenization_workers=self.engine.offload.parts_at_once,
                version=VERSION,
            )

        return routes

    def refusal(self, error: OarlockError) -> Response:
        status, kind = (
            (400, "Empty") if isinstance(error, Empty) else _ERRORS.get(error.code, (None, "Validation"))
        )
        status = status_of(error) if hasattr(error, "status") else status
        return error_response(error, TeiError(error=error.message, error_type=kind).model_dump(), status)


async def _refuse(_: Exchange) -> None:
    raise NotFound(f"Of TEI's routes, Oarlock lacks {', '.join(_LACKING)}.")


def _actions_of(name: str, task: PackedTask | None) -> tuple[str, ...]:
    route = task.route if task and task.takes == "text" else None
    if task and route == "embed":
        return ("embed_sparse",) if task.is_sparse else ("embed",)
    if route not in ("classify", "rerank"):
        why = task and (task.refusal or task.advice)
        raise ModelError(f"Model {name!r} does not embed, rerank or classify text. {why or ''}".rstrip())
    return ("rerank", "predict") if route == "rerank" else ("predict",)


def _read(kind: type[TeiBody], data: bytes) -> TeiBody:
    try:
        return kind.model_validate_json(data)
    except ValidationError as error:
        if any(each["loc"][:1] == ("inputs",) and each["type"] != "missing" for each in error.errors()):
            raise InvalidInput("`inputs` must hold text, and no token ids.") from None
        raise InvalidInput(f"In the body, {explain(error)}") from None


def _render(body: TeiBody, task: PackedTask) -> Render[Any]:
    if isinstance(body, EmbedBody):
        return partial(replies.write_dense, body.normalize is not False, body.dimensions)
    if isinstance(body, RerankBody):
        return partial(replies.score_of, bool(body.raw_scores))
    if isinstance(body, PredictBody):
        return partial(replies.write_labels, bool(body.raw_scores), [*task.facts["labels"], _ONLY_LABEL][0])
    return replies.write_sparse


def _model_type(task: PackedTask) -> dict[str, dict[str, Any]]:
    if task.route == "embed":
        return {"embedding": {"pooling": task.facts["pooling"].replace("last", "last_token")}}
    labels = task.facts["labels"] or [_ONLY_LABEL] * (task.route == "rerank")
    names = {"id2label": dict(enumerate(labels)), "label2id": {label: at for at, label in enumerate(labels)}}
    return {"reranker" if task.route == "rerank" else "classifier": names}
