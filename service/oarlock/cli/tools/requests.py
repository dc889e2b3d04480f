"""The files and options of `oarlock run` as a request to a model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from pydantic import ValidationError

from oarlock.cli.tools.input_files import request_in
from oarlock.cli.tools.loading import LocalClient
from oarlock.codecs.file_types import file_type
from oarlock.codecs.json_tensors import write_tensor
from oarlock.codecs.json_writer import write_json
from oarlock.errors import SetupError
from oarlock.serving.request import Request
from oarlock.spec.tensors import Outputs
from oarlock.spec.yaml_files import explain
from oarlock.tasks import catalog
from oarlock.tasks.forms import item_from_file
from oarlock.tasks.items import Kind, Options, Text
from oarlock.tasks.routes import MayMark, TakesRows


def check_options(route: str | None, takes: Kind | None, asked: Mapping[str, Any]) -> None:
    """As the model's route would."""
    schema = (
        catalog.routes()[route].options
        if route in catalog.routes()
        else TakesRows
        if takes == "rows"
        else MayMark
    )
    options = {key: value for key, value in asked.items() if key != "text_pair" or takes != "text"}
    for key in sorted(options.keys() - schema.model_fields.keys()):
        raise SetupError(f"This model has no use for --{key.replace('_', '-')}.")
    try:
        schema.model_validate(options)
    except ValidationError as error:
        raise SetupError(f"In the options, {explain(error)}") from None


def holds_tensors(data: bytes, takes: Kind | None) -> bool:
    kinds = {"anything": (), "scans": ("npz",)}.get(takes or "", ("npy", "npz"))
    return file_type(data) in kinds


def request_for(model: LocalClient, files: Sequence[bytes], asked: Mapping[str, Any]) -> Request[Any]:
    """For the model's task if it has a route, unless the files hold arrays."""
    task = model.task
    has_tensors = any(holds_tensors(data, task.takes if task else None) for data in files)
    if task and task.takes == "scans" and not has_tensors and len(files) == 1:
        request = Request[Any](items=[item_from_file(files[0], task.takes)])
    elif has_tensors or not (task and task.route and task.takes):
        if len(files) > 1:
            raise SetupError("This input gives tensors, so give one file, or add --output.")
        request = request_in(files[0], model)
    else:
        request = Request(items=[item_from_file(data, task.takes) for data in files], wants="results")
    return with_options(request, asked)


def with_options(request: Request[Any], asked: Mapping[str, Any]) -> Request[Any]:
    shared = {key: value for key, value in asked.items() if key in Options.__dataclass_fields__}
    own = {key: value for key, value in asked.items() if key not in (*shared, "text_pair")}
    request.options, pair = Options(**shared, own=own), asked.get("text_pair")
    request.items = [replace(item, pair=pair) if isinstance(item, Text) else item for item in request.items]
    return request


def as_reply(outputs: Outputs, remarks: Mapping[str, Any]) -> bytes:
    """The JSON of /predict, without its head."""
    return write_json({**remarks, "outputs": {name: write_tensor(array) for name, array in outputs.items()}})
