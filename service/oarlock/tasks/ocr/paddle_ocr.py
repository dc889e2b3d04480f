"""PaddleOCR's `inference.yml`, and the settings of PP-OCR models that come without one."""

from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt, field_validator

from oarlock.errors import quote
from oarlock.spec.description import Description
from oarlock.spec.image_plan import plan_for
from oarlock.tasks import pictures
from oarlock.tasks.base import Export, Task, Unhonoured
from oarlock.tasks.export_files import read_settings, reading
from oarlock.tasks.items import SideRule
from oarlock.tasks.ocr.dictionary import Dictionary, find_dictionary
from oarlock.tasks.ocr.parts import ClassifyingOrienter, Detector, Orienter, Recogniser
from oarlock.tasks.ocr.preparation import (
    WIDEST_LINE,
    Colours,
    LinePreparation,
    PagePreparation,
    PlannedPreparation,
    Preparation,
)
from oarlock.tasks.ocr.roles import DETECT, ORIENT, ORIENTATIONS, RECOGNIZE, ROLES
from oarlock.tasks.ocr.roles import SETTINGS_FILE as FILE
from oarlock.tasks.ocr.settings import FixedSize, RegionRules, SideLimit
from oarlock.tasks.pictures.classify import Classify

_OWN_OPS = {
    DETECT: {"DetResizeForTest", "NormalizeImage"},
    RECOGNIZE: {"RecResizeImg"},
    ORIENT: {"ClsResizeImg"},
}
_OUTPUTS = {DETECT: (-1, 1, -1, -1), RECOGNIZE: (-1, -1, -1), ORIENT: (-1, 2)}
_PP_OCR_DETECTOR = {"Global": {"model_name": "PP-OCR"}, "PostProcess": {"unclip_ratio": 1.5}}

Share = Annotated[float, Field(ge=0, le=1)]


class _Op(BaseModel):
    """An argument that is not known could change what the op does."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class _Decode(_Op):
    img_mode: Literal["BGR", "RGB"] = "BGR"
    channel_first: Literal[False] = False
    ignore_orientation: Literal[False] = False


class _PageSize(_Op):
    resize_long: PositiveInt | None = None
    limit_side_len: PositiveInt | None = None
    limit_type: SideRule | None = None
    image_shape: tuple[PositiveInt, PositiveInt] | None = None
    keep_ratio: bool = False


class _Normalise(_Op):
    scale: PositiveFloat = 1 / 255
    mean: tuple[float, float, float] = (0.485, 0.456, 0.406)
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = (0.229, 0.224, 0.225)
    order: Literal["hwc", ""] = "hwc"

    @field_validator("scale", mode="before")
    @classmethod
    def _divide(cls, scale: Any) -> Any:
        """Exporters write `1./255.`, for Python's `eval`."""
        above, slash, below = str(scale).partition("/")
        return float(above) / float(below) if slash else scale


class _LineSize(_Op):
    image_shape: tuple[Literal[3], PositiveInt, PositiveInt]
    padding: Literal[True] = True
    eval_mode: bool = False  # These three only matter in training.
    infer_mode: bool = False
    character_dict_path: Any = None


class _Regions(BaseModel):
    thresh: Share = 0.3
    box_thresh: Share = 0.6
    unclip_ratio: Annotated[float, Field(ge=0, le=100)] = 2.0
    max_candidates: PositiveInt = 1000
    use_dilation: bool = False
    score_mode: Literal["fast", "slow"] = "fast"
    box_type: Literal["quad"] = "quad"


def read_part(export: Export) -> Task[Any] | None:
    """The task of a model with one four-dimensional input, if that model is a part of OCR."""
    try:
        return _read(export)
    except Unhonoured:
        if export.description.inputs[0].image:
            return None  # model.yaml alone says how to prepare its pictures.
        raise


def assume_part(role: str, description: Description) -> Detector | Orienter:
    """A detector or an orienter that has no inference.yml, with PP-OCR's settings."""
    _check_signature(role, description)
    return _detector(description, _PP_OCR_DETECTOR) if role == DETECT else _orienter(description, {})


def _read(export: Export) -> Task[Any] | None:
    settings, description = read_settings(export, FILE), export.description
    if settings is None:
        return _bare_recogniser(export)
    with reading(FILE):
        after = settings.get("PostProcess") or {}
        if (after.get("Topk") or {}).get("label_list") == ORIENTATIONS:
            classifier = pictures.find(export)
            return ClassifyingOrienter(**vars(classifier)) if isinstance(classifier, Classify) else classifier
        role = ROLES.get(after.get("name", ""))
        if role is None:
            return None
        _check_signature(role, description)
        if role == RECOGNIZE:
            return _recogniser(export, settings)
        return _detector(description, settings) if role == DETECT else _orienter(description, settings)


def _bare_recogniser(export: Export) -> Recogniser | None:
    """It is known by a dictionary of characters that fits its classes."""
    try:
        _check_signature(RECOGNIZE, export.description)
        classes = _classes(export.description)
        if classes == -1 or not find_dictionary(export, None, classes).holds_characters:
            return None
    except Unhonoured:
        return None
    return _recogniser(export, {})


def _detector(description: Description, settings: dict[str, Any]) -> Detector:
    after = _Regions.model_validate(settings["PostProcess"])
    rules = RegionRules(
        after.thresh,
        after.box_thresh,
        after.unclip_ratio,
        after.max_candidates,
        after.use_dilation,
        after.score_mode == "slow",
    )
    spec, (height, width) = description.inputs[0], _fixed_size(description)
    if spec.image:
        return Detector(spec.name, PlannedPreparation(plan_for(spec)), rules)
    ops = _ops(settings, DETECT)
    terms = _Normalise.model_validate(ops.get("NormalizeImage", {}))
    colours = replace(_colours(ops), scale=terms.scale, mean=terms.mean, std=terms.std)
    size = FixedSize(height, width) if height else _page_size(ops.get("DetResizeForTest", {}), settings)
    return Detector(spec.name, PagePreparation(size, colours), rules, has_fixed_size=bool(height))


def _page_size(arguments: dict[str, Any], settings: dict[str, Any]) -> SideLimit | FixedSize:
    op = _PageSize.model_validate(arguments)
    if op.image_shape:
        return FixedSize(op.image_shape[0], None if op.keep_ratio else op.image_shape[1])
    is_pp_ocr = "PP-OCR" in _model_name(settings) or "PreProcess" not in settings
    usual = SideLimit(960, "max") if is_pp_ocr or op.resize_long else SideLimit(736, "min")
    return SideLimit(op.limit_side_len or op.resize_long or usual.side, op.limit_type or usual.rule)


def _recogniser(export: Export, settings: dict[str, Any]) -> Recogniser:
    entries = settings.get("PostProcess", {}).get("character_dict")
    if entries and not all(type(entry) in (str, int) and "\n" not in str(entry) for entry in entries):
        raise Unhonoured(f"{FILE}: character_dict has an entry that is no character; put each in quotes.")
    listed = Dictionary(FILE, list(map(str, entries))) if entries else None
    description = export.description
    dictionary = find_dictionary(export, listed, _classes(description))
    return Recogniser(
        description.inputs[0].name,
        _line_preparation(description, settings, RECOGNIZE),
        "\n".join(dictionary.entries),
        dictionary.source,
        is_right_to_left=_model_name(settings).startswith("arabic"),
    )


def _orienter(description: Description, settings: dict[str, Any]) -> Orienter:
    return Orienter(description.inputs[0].name, _line_preparation(description, settings, ORIENT))


def _line_preparation(description: Description, settings: dict[str, Any], role: str) -> Preparation:
    if description.inputs[0].image:
        return PlannedPreparation(plan_for(description.inputs[0]))
    ops, (resize,) = _ops(settings, role), _OWN_OPS[role]
    usual = {"image_shape": (3, 48, 320 if role == RECOGNIZE else 192)}
    _, height, width = _LineSize.model_validate(usual | ops.get(resize, {})).image_shape
    fixed_height, fixed_width = _fixed_size(description)
    widest = max(WIDEST_LINE, width) if role == RECOGNIZE else width
    return LinePreparation(fixed_height or height, fixed_width or width, fixed_width or widest, _colours(ops))


def _ops(settings: dict[str, Any], role: str) -> dict[str, dict[str, Any]]:
    listed = (settings.get("PreProcess") or {}).get("transform_ops") or []
    ops = {name: arguments or {} for op in listed for name, arguments in op.items()}
    for name in ops:
        changes_no_pixel = name in ("ToCHWImage", "KeepKeys") or name.endswith("LabelEncode")
        if not changes_no_pixel and name not in ("DecodeImage", *_OWN_OPS[role]):
            raise Unhonoured(f"{FILE} asks for the op {quote(name)}, which Oarlock lacks for a {role}.")
    return ops


def _colours(ops: dict[str, dict[str, Any]]) -> Colours:
    return Colours(is_bgr=_Decode.model_validate(ops.get("DecodeImage", {})).img_mode == "BGR")


def _model_name(settings: dict[str, Any]) -> str:
    return str((settings.get("Global") or {}).get("model_name") or "")


def _fixed_size(description: Description) -> tuple[int | None, int | None]:
    _, _, height, width = description.inputs[0].shape or (-1,) * 4
    return (height if height > 0 else None), (width if width > 0 else None)


def _classes(description: Description) -> int:
    return (description.outputs[0].shape or (-1,))[-1]


def _check_signature(role: str, description: Description) -> None:
    def fits(specs: tuple[Any, ...], wanted: tuple[int, ...]) -> bool:
        shape = specs[0].shape or wanted if len(specs) == 1 else ()
        return len(shape) == len(wanted) and all(
            -1 in (a, b) or a == b for a, b in zip(shape, wanted, strict=True)
        )

    if not fits(description.inputs, (-1, 3, -1, -1)) or not fits(description.outputs, _OUTPUTS[role]):
        has = [
            [list(spec.shape or ()) for spec in specs] for specs in (description.inputs, description.outputs)
        ]
        raise Unhonoured(
            f"A {role} takes [-1, 3, -1, -1] and gives {list(_OUTPUTS[role])}; "
            f"this model takes {has[0]} and gives {has[1]}."
        )
