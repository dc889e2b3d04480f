"""timm's config.json."""

from typing import Any, Literal

from pydantic import BaseModel, Field, PositiveInt

from oarlock.tasks.base import Export, Unhonoured
from oarlock.tasks.export_files import read_settings, reading
from oarlock.tasks.labels import labels_by_index
from oarlock.tasks.pictures.settings import Answering, Exported
from oarlock.tasks.pictures.steps import (
    CropRounded,
    Filter,
    Fit,
    Letterbox,
    Normalise,
    Step,
    Stretch,
    per_channel,
    resize_to_cover,
)

_FILE = "config.json"


class _Preparation(BaseModel):
    """With timm's defaults."""

    input_size: tuple[Literal[3], PositiveInt, PositiveInt] = (3, 224, 224)
    interpolation: Literal["nearest", "bilinear", "bicubic", "box", "hamming", "lanczos"] = "bicubic"
    crop_pct: float = Field(0.875, gt=0)
    crop_mode: Literal["center", "squash", "border"] = "center"
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)


def read_timm(export: Export) -> Exported | None:
    config = read_settings(export, _FILE) or {}
    if "pretrained_cfg" not in config and not {"architecture", "input_size", "mean"} <= config.keys():
        return None
    with reading(_FILE):
        given = {**config.get("pretrained_cfg", {}), **config}  # Older files have no inner mapping.

    def steps(_: object) -> list[Step]:
        if "naflex" in str(given.get("architecture")):
            raise Unhonoured(f"{_FILE} names a NaFlex model, whose patches Oarlock cannot make.")
        with reading(_FILE):
            return _steps(_Preparation.model_validate({k: v for k, v in given.items() if v is not None}))

    def answering() -> Answering:
        with reading(_FILE):
            return Answering("embed") if given.get("num_classes") == 0 else _classifier(given)

    return Exported(_FILE, steps, answering, given.get("license") and str(given["license"]))


def _steps(given: _Preparation) -> list[Step]:
    _, height, width = given.input_size
    how: Filter = ("Pillow", given.interpolation)
    larger = int(width / given.crop_pct), int(height / given.crop_pct)
    mean, std = per_channel(given.mean), per_channel(given.std)
    resizing: list[Step] = [
        Stretch(how, *larger) if given.crop_mode == "squash" else resize_to_cover(how, *larger)
    ]
    if given.crop_mode == "border":
        resizing = [Fit(how, *larger), Letterbox(width, height, tuple(round(255 * each) for each in mean))]
    elif given.crop_pct > 1:
        resizing.append(Letterbox(width, height, (0,)))
    return [*resizing, CropRounded(width, height), Normalise(1 / 255, mean, std)]


def _classifier(given: dict[str, Any]) -> Answering:
    names = given.get("label_names") or given.get("labels")
    if isinstance(names, dict):
        names = labels_by_index(names)
    described = given.get("label_descriptions") or {}
    # Classes without names go by number. Their count shows if the graph gives features instead.
    names = names or range(min(given.get("num_classes", 0), 1 << 20))
    return Answering("classify", [str(described.get(name, name)) for name in names] or None, "softmax")
