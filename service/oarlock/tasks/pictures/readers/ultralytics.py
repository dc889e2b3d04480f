"""What Ultralytics writes into an ONNX file's metadata, or into metadata.yaml beside a Paddle model."""

from ast import literal_eval
from typing import Any, Literal

from pydantic import BaseModel, PositiveInt, model_validator

from oarlock.errors import quote
from oarlock.tasks.base import Export, Unhonoured
from oarlock.tasks.export_files import METADATA, read_settings, reading
from oarlock.tasks.labels import labels_by_index
from oarlock.tasks.pictures.settings import Answering, Exported, Yolo
from oarlock.tasks.pictures.steps import (
    LINEAR,
    CropRounded,
    Filter,
    Fit,
    Letterbox,
    Normalise,
    ShortSideTruncated,
    Size,
    Step,
    Stretch,
)

_FILE = "metadata.yaml"
_TASKS = ("detect", "segment", "pose", "obb", "classify")
_THRESHOLD, _GREY = 0.25, 114
_BILINEAR: Filter = ("Pillow", "bilinear")


class _Metadata(BaseModel):
    task: str
    head: str = ""
    imgsz: tuple[PositiveInt, PositiveInt]
    names: dict[int, str | int]
    stride: PositiveInt = 32
    batch: PositiveInt = 1
    channels: PositiveInt = 3
    end2end: bool = False
    args: dict[str, Any] = {}
    kpt_shape: tuple[PositiveInt, Literal[2, 3]] | None = None

    @model_validator(mode="before")
    @classmethod
    def _read_literals(cls, given: dict[str, Any]) -> dict[str, Any]:
        """ONNX holds only text, so these are written as Python prints them."""
        read = dict(given)
        for key in ("imgsz", "names", "args", "kpt_shape"):
            try:
                if isinstance(read.get(key), str):
                    read[key] = literal_eval(read[key])
            except (MemoryError, RecursionError, SyntaxError, ValueError):
                raise ValueError(f"{key} is not a plain list or mapping") from None
        return read


def read_ultralytics(export: Export) -> Exported | None:
    source, given = METADATA, export.metadata
    if given.get("author") != "Ultralytics":
        source, given = _FILE, read_settings(export, _FILE) or {}
    if given.get("author") != "Ultralytics":
        return None
    with reading(source):
        known = _Metadata.model_validate(given)
    if known.task not in _TASKS:
        raise Unhonoured(f"{source} names the task {quote(known.task)}, which Oarlock does not have.")
    if known.task == "pose" and known.kpt_shape is None:
        raise Unhonoured(f"{source} names the task 'pose', and has no kpt_shape.")
    if known.channels not in (1, 3):
        raise Unhonoured(
            f"{source} asks for pictures of {known.channels} channels, which Oarlock cannot read."
        )
    is_rt_detr = known.head == "RTDETRDecoder"

    def steps(fixed: Size) -> list[Step]:
        with reading(source):
            return [
                *_resizing(known, is_rt_detr, -1 in fixed),
                Normalise(1 / 255, (0,) * known.channels, (1,) * known.channels),
            ]

    def answering() -> Answering:
        labels, has_nms = labels_by_index(known.names), bool(known.args.get("nms"))
        if known.task == "classify":
            return Answering("classify", labels, "probabilities")
        is_end_to_end = known.end2end or has_nms or is_rt_detr
        most_rows = known.batch if has_nms else None
        yolo = Yolo(known.task, is_end_to_end, is_rt_detr, known.kpt_shape or (0, 0), most_rows)
        return Answering("detect", labels, threshold=_THRESHOLD, yolo=yolo)

    license = str(given["license"]) if "license" in given else None
    return Exported(source, steps, answering, license, known.channels)


def _resizing(known: _Metadata, is_rt_detr: bool, has_free_size: bool) -> list[Step]:
    height, width = known.imgsz
    if known.task == "classify" and width == height:
        return [ShortSideTruncated(_BILINEAR, width), CropRounded(width, height)]
    if known.task == "classify" or is_rt_detr:
        return [Stretch(LINEAR if is_rt_detr else _BILINEAR, width, height)]
    stride = known.stride if has_free_size else None
    return [Fit(LINEAR, width, height), Letterbox(width, height, (_GREY,), stride)]
