"""PaddleDetection's infer_cfg.yml."""

from typing import Any

from oarlock.errors import quote
from oarlock.tasks.base import Unhonoured
from oarlock.tasks.export_files import reading
from oarlock.tasks.pictures.readers.paddle_ops import (
    Ops,
    UnknownValue,
    build_steps,
    filter_named,
    is_from_paddlex,
    label_list,
    normalise,
    pair,
    typed,
)
from oarlock.tasks.pictures.settings import Answering, Exported
from oarlock.tasks.pictures.steps import Pad, ShortSide, Size, Step, Stretch, per_channel

# They give keypoints, tracks or rotated boxes.
_OTHER_ARCHS = (
    *("HRNet", "HigherHRNet", "TopDownHRNet", "PETR", "METRO_Body", "STGCN"),
    *("JDE", "FairMOT", "DeepSORT", "ByteTrack", "CenterTrack", "S2ANet"),
)
_OTHER_KEYS = ("tracker", "layout_nms", "layout_unclip_ratio", "layout_merge_bboxes_mode")
_IOUS = {"PicoDet": 0.5, "GFL": 0.5, "YOLOX": 0.65}  # Where the file has none. PP-YOLOE's is 0.7.


def read_detector(file: str, settings: dict[str, Any]) -> Exported:
    def steps(fixed: Size) -> list[Step]:
        with reading(file):
            as_paddlex = is_from_paddlex(settings)
            ops = _ops(keeps_ratio=not as_paddlex and -1 in fixed, fill=127.5 if as_paddlex else 114)
            return build_steps(file, typed(settings["Preprocess"]), ops)

    def answering() -> Answering:
        with reading(file):
            if settings.get("arch") in _OTHER_ARCHS:
                raise Unhonoured(
                    f"{file} has the arch {quote(settings['arch'])}, which gives no plain boxes."
                )
            for key in filter(settings.get, _OTHER_KEYS):
                raise Unhonoured(f"{file} sets {key!r}, which Oarlock cannot follow.")
            threshold = float(settings.get("draw_threshold", 0.5))
            usual_iou = _IOUS.get(settings.get("arch", ""), 0.7)
            iou = float((settings.get("NMS") or {}).get("nms_threshold", usual_iou))
            return Answering("detect", label_list(settings.get("label_list")), threshold=threshold, iou=iou)

    return Exported(file, steps, answering)


def _ops(keeps_ratio: bool, fill: float) -> Ops:
    """The arguments are the defaults that depend on the toolkit."""

    def resize(target_size: Any, keep_ratio: bool = keeps_ratio, interp: int | str = 2) -> list[Step]:
        how, (height, width) = filter_named("interp", interp), pair(target_size)
        return [ShortSide(how, *sorted((width, height))) if keep_ratio else Stretch(how, width, height)]

    return {
        "Resize": resize,
        "NormalizeImage": _normalise,
        "Permute": lambda: [],  # The input's shape gives the layout.
        "PadStride": lambda stride=32: [Pad(stride, stride)] if stride > 0 else [],
        "Pad": lambda size, fill_value=fill: [Pad(*pair(size)[::-1], per_channel(fill_value))],
    }


def _normalise(
    mean: Any = (0.485, 0.456, 0.406),
    std: Any = (0.229, 0.224, 0.225),
    is_scale: bool = True,
    norm_type: str | None = "mean_std",
) -> list[Step]:
    if norm_type not in ("mean_std", "none", None):
        raise UnknownValue("norm_type", norm_type)
    return normalise(1 / 255 if is_scale else 1, *((0, 1) if norm_type == "none" else (mean, std)))
