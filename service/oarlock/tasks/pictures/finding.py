"""Make a picture task from the exporter's files and model.yaml, which wins."""

from collections.abc import Callable
from dataclasses import replace

from oarlock.errors import InvalidInput, LoadError
from oarlock.spec.description import InputSpec
from oarlock.tasks.base import Export, Unhonoured
from oarlock.tasks.export_files import (
    METADATA,
    is_about_preparing,
    may_be_settings,
    read_settings,
    tells_of_preparing,
)
from oarlock.tasks.labels import given_labels
from oarlock.tasks.pictures.classify import classify
from oarlock.tasks.pictures.embed import embed
from oarlock.tasks.pictures.feeding import (
    Feeding,
    feeding_by_exporter,
    feeding_by_settings,
    picture_input,
    unfilled_inputs,
)
from oarlock.tasks.pictures.heads import detect
from oarlock.tasks.pictures.readers.document_models import read_document_model
from oarlock.tasks.pictures.readers.hugging_face_pictures import read_hugging_face
from oarlock.tasks.pictures.readers.paddle_clas import read_classifier
from oarlock.tasks.pictures.readers.paddle_detection import read_detector
from oarlock.tasks.pictures.readers.paddle_seg import read_segmenter
from oarlock.tasks.pictures.readers.timm import read_timm
from oarlock.tasks.pictures.readers.ultralytics import read_ultralytics
from oarlock.tasks.pictures.segment import segment
from oarlock.tasks.pictures.settings import Answering, Exported
from oarlock.tasks.pictures.task import PictureTask, Unfit

_TASKS: dict[str | None, Callable[[Export, Feeding, Answering], PictureTask]] = {
    "classify": classify,
    "detect": detect,
    "segment": segment,
    "embed": embed,
}
# Any of Paddle's toolkits may use any of these names, so the keys tell which it was.
_PADDLE_FILES = ("inference.yml", "infer_cfg.yml", "deploy.yaml")
_TOOLKITS_FILES = (*_PADDLE_FILES, "config.json", "preprocessor_config.json", "processor_config.json")
_TOOLKITS_KEYS = {"names", "stride", "character"}
_PADDLE_READERS = {"PreProcess": read_classifier, "Preprocess": read_detector, "Deploy": read_segmenter}


def find_task(export: Export) -> PictureTask | None:
    picture, manifest = picture_input(export), export.manifest
    if picture is None or manifest.task not in ("auto", *_TASKS):
        return None
    is_asked_for = manifest.task != "auto" or manifest.labels is not None
    try:
        exported = _read_exporter(export)
    except Unhonoured:
        if not (picture.image and manifest.task != "auto"):
            raise
        exported = None  # model.yaml says all that is needed.
    if exported is None and picture.shape and not picture.image and (unread := _unread_settings(export)):
        raise Unhonoured(
            f"{unread} holds settings that Oarlock cannot read; state the preparation under the input's "
            "`image:` in model.yaml."
        )
    # Rows and text can have an input of unknown rank too.
    if exported is None and not (is_asked_for and (picture.shape or picture.image)):
        return None

    def refusal(what: str, is_the_users: bool) -> Exception:
        if is_the_users or exported is None:
            key = "labels" if manifest.task == "auto" else "task"
            return LoadError(f"model.yaml: {key}: {what}")
        return Unhonoured(f"{exported.file}: {what}")

    if unfilled := unfilled_inputs(export, picture):
        raise refusal(f"a picture cannot fill the inputs {unfilled}.", is_asked_for)
    feeding, answering = _feeding(export, picture, exported), _answering(export, exported)
    try:
        task = (
            _TASKS[answering.route](export, feeding, answering) if answering.route else PictureTask(feeding)
        )
    except Unfit as unfit:
        raise refusal(f"to {answering.route}, Oarlock needs {unfit}.", is_asked_for) from None
    if exported and exported.license:
        task.facts = {"license": exported.license}
    return task


def _read_exporter(export: Export) -> Exported | None:
    for name in _PADDLE_FILES:
        settings = read_settings(export, name) or {}
        for key, read in _PADDLE_READERS.items():
            if key in settings:
                return read(name, settings)
    readers = (read_ultralytics, read_timm, read_hugging_face, read_document_model)
    return next(filter(None, (read(export) for read in readers)), None)


def _unread_settings(export: Export) -> str | None:
    """Where no reader has known the export: what shows that it is not bare, and the defaults may be wrong."""
    for path in sorted({*export.graph.parent.iterdir(), *export.folder.iterdir()} - {export.graph}):
        is_settings = may_be_settings(path) and path.is_file()
        if is_settings and (path.name in _TOOLKITS_FILES or tells_of_preparing(path)):
            return path.name
    keys = export.metadata
    return METADATA if keys.keys() & _TOOLKITS_KEYS or any(map(is_about_preparing, keys)) else None


def _feeding(export: Export, picture: InputSpec, exported: Exported | None) -> Feeding:
    if exported and not picture.image:
        return feeding_by_exporter(export, picture, exported)
    try:
        return feeding_by_settings(export, picture)
    except InvalidInput as error:
        raise LoadError(f"model.yaml: input {picture.name!r}: {error}") from None


def _answering(export: Export, exported: Exported | None) -> Answering:
    wish, labels = export.manifest.task, given_labels(export)
    try:
        answering = exported.answering() if exported else Answering()
    except Unhonoured:
        if wish == "auto":
            raise
        answering = Answering()
    if wish not in ("auto", "none", answering.route):
        if answering.yolo:  # Its `segment` is a task of /detect.
            raise LoadError(f"model.yaml: task: this export answers on /detect, and cannot {wish}.")
        answering = Answering(wish, has_class_token=answering.has_class_token)
    if labels is None:
        return answering
    return replace(answering, route=answering.route or "classify", labels=labels)
