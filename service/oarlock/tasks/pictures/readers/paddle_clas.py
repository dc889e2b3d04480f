"""PaddleClas's inference.yml: classifiers, and backbones for retrieval."""

from typing import Any

from oarlock.errors import quote
from oarlock.tasks.base import Unhonoured
from oarlock.tasks.export_files import reading
from oarlock.tasks.pictures.readers.paddle_ops import (
    Ops,
    UnknownValue,
    build_steps,
    filter_named,
    label_list,
    normalise,
    pair,
)
from oarlock.tasks.pictures.settings import Answering, Exported
from oarlock.tasks.pictures.steps import Crop, ShortSide, Size, Step, Stretch, ToBgr


def read_classifier(file: str, settings: dict[str, Any]) -> Exported:
    def steps(_: Size) -> list[Step]:
        with reading(file):
            listed = [op for entry in settings["PreProcess"]["transform_ops"] for op in entry.items()]
        # KeepKeys only picks among a training sample's fields.
        return build_steps(file, [(op, arguments) for op, arguments in listed if op != "KeepKeys"], _OPS)

    def answering() -> Answering:
        with reading(file):
            return _answering(file, settings.get("PostProcess") or {})

    return Exported(file, steps, answering)


def _answering(file: str, ops: dict[str, Any]) -> Answering:
    # PaddleClas's own deployment files list several ops, and name the one that gives the answer.
    chosen = ops.get("name") or ops.get("main_indicator")
    match [chosen] if chosen else list(ops):
        case []:
            return Answering()
        case ["Topk"]:
            return Answering("classify", label_list((ops.get("Topk") or ops).get("label_list")))
        case ["MultiLabelThreshOutput" as op]:
            return Answering("classify", label_list((ops.get(op) or ops).get("label_list")), "none")
        case ["NormalizeFeatures"]:
            return Answering("embed", unit_length=True)
        case others:
            unknown = next((op for op in others if op != "Topk"), others)
            raise Unhonoured(f"{file} asks for the op {quote(unknown)}, which Oarlock does not have.")


def _decode(
    to_rgb: bool = True,
    img_mode: str = "RGB",
    channel_first: bool = False,
    to_np: bool = True,
    backend: str = "cv2",
) -> list[Step]:
    if img_mode not in ("RGB", "BGR"):
        raise UnknownValue("img_mode", img_mode)
    return [] if to_rgb and img_mode == "RGB" else [ToBgr()]


def _resize(
    resize_short: int | None = None,
    size: Any = None,
    backend: str = "cv2",
    interpolation: str | None = None,
    return_numpy: bool = True,
) -> list[Step]:
    how = filter_named("interpolation", "linear" if interpolation is None else interpolation, backend)
    return [ShortSide(how, resize_short) if resize_short else Stretch(how, *pair(size))]


def _normalise(
    scale: float | str | None = None, mean: Any = None, std: Any = None, order: str = "", channel_num: int = 3
) -> list[Step]:
    if channel_num != 3:
        raise UnknownValue("channel_num", channel_num)
    return normalise(scale or 1 / 255, mean or [0.485, 0.456, 0.406], std or [0.229, 0.224, 0.225])


_OPS: Ops = {
    "DecodeImage": _decode,
    "ResizeImage": _resize,
    "CropImage": lambda size=224: [Crop(*pair(size))],
    "NormalizeImage": _normalise,
    "ToCHWImage": lambda: [],  # The input's shape gives the layout.
}
