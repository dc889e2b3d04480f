"""The bodies of the task routes, as they are checked and as OpenAPI shows them."""

from typing import Annotated, Any, cast

from pydantic import Field, WithJsonSchema, create_model

from oarlock.api.http.errors import INFERENCE_ERRORS
from oarlock.api.native.envelope import Envelope
from oarlock.api.native.media import FORM
from oarlock.api.native.predict_schema import FILE, ITEM_FORMS, Marked, files_in_openapi, query_parameters
from oarlock.tasks import catalog
from oarlock.tasks.routes import Route

_TEXTS = {"title": "Text", "type": ["string", "array"], "items": {"type": "string"}}
_ITEMS = Annotated[Any, WithJsonSchema({"anyOf": [*ITEM_FORMS, _TEXTS]})]
_FOR_HOOKS = Annotated[Any, Field(description="Whatever the model's hooks take.")]


def _request(route: Route) -> type[Envelope]:
    items = _FOR_HOOKS if route.name == "invoke" else _ITEMS
    bases: tuple[Any, ...] = (Envelope, route.options)
    return cast(
        type[Envelope], create_model(f"{route.name.title()}Request", __base__=bases, input=(items, None))
    )


REQUESTS = {name: _request(route) for name, route in catalog.routes().items()}


def _operation(route: Route) -> dict[str, Any]:
    request, result = REQUESTS[route.name], route.result
    head: dict[str, Any] = dict.fromkeys(("model", "version", "id"), (str, ...))
    reply = create_model(f"{route.name.title()}Reply", **head, results=(list[result | Marked], ...))  # type: ignore[valid-type]
    replies = files_in_openapi(dict(route.file_replies))
    form = {"type": "object", "properties": {"file": FILE}, "additionalProperties": FILE}
    content = {"application/json": {"schema": request.model_json_schema()}, FORM: {"schema": form}}
    return {
        "path": f"/{route.name}",
        "summary": route.summary,
        "description": "`GET /models/{name}/example?task=true` gives a body for any model with this task.",
        "tags": ["Tasks"],
        "response_model": reply,
        "responses": {
            200: {"description": "A result for each item.", "content": replies},
            **INFERENCE_ERRORS,
        },
        "openapi_extra": {
            "parameters": [each for each in query_parameters(request) if each["name"] != "input"],
            "requestBody": {"required": True, "content": content | files_in_openapi(dict(route.files))},
        },
    }


OPERATIONS = [_operation(route) for route in catalog.routes().values()]
