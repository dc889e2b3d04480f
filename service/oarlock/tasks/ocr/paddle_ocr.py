"""PaddleOCR's `inference.yml`, and the settings of PP-OCR models that come without one."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, PositiveInt

from oarlock.errors import quote
from oarlock.spec.description import Description
from oarlock.tasks import pictures
from oarlock.tasks.base import Export, Task, Unhonoured
from oarlock.tasks.export_files import read_settings, reading
from oarlock.tasks.labels import labels_in_metadata
from oarlock.tasks.ocr.ctc import has_right_to_left
from oarlock.tasks.ocr.dictionary import Dictionary, find_dictionary
from oarlock.tasks.ocr.parts import ClassifyingOrienter, Detector, Orienter, Recogniser
from oarlock.tasks.ocr.roles import OUTPUT_SHAPES, has_shapes_of, role_by_labels
from oarlock.tasks.ocr.settings import (
    DETECT,
    ORIENT,
    ORIENTATIONS,
    RECOGNIZE,
    ROLES,
    TABLE,
    RegionRules,
    SideRule,
)
from oarlock.tasks.ocr.settings import SETTINGS_FILE as FILE
from oarlock.tasks.ocr.sizing import (
    WIDEST_LINE,
    LongSide,
    PadToBucket,
    SideLimit,
    ToHeight,
    page_to_height,
)
from oarlock.tasks.ocr.tables import TOKEN, TableReader
from oarlock.tasks.pictures.classify import Classify
from oarlock.tasks.pictures.preparation import Preparation, from_settings
from oarlock.tasks.pictures.readers.paddle_ops import (
    OPS,
    Ops,
    UnknownValue,
    build_steps,
    decode,
    named,
    normalise,
)
from oarlock.tasks.pictures.steps import LINEAR, Pad, Step, Stretch

_PP_OCR_DETECTOR = {"Global": {"model_name": "PP-OCR"}, "PostProcess": {"unclip_ratio": 1.5}}

Share = Annotated[float, Field(ge=0, le=1)]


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
        labels = labels_in_metadata(export) or []
        if role_by_labels(labels) == TABLE:
            own = {"character_dict": labels, "merge_no_span_structure": True}
            return _table_reader(description, {"Global": {"model_name": "SLANet"}, "PostProcess": own})
        return _bare_recogniser(export)
    with reading(FILE):
        after = settings.get("PostProcess") or {}
        if (after.get("Topk") or {}).get("label_list") == ORIENTATIONS:
            classifier = pictures.find(export)
            if isinstance(classifier, Classify):
                return ClassifyingOrienter(classifier.feeding, classifier.head)
            return classifier
        role = ROLES.get(after.get("name", ""))
        if role is None:
            return None
        if role == TABLE:
            return _table_reader(description, settings)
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
        return Detector(spec.name, from_settings(spec), rules, has_fixed_size=True)

    def resize(
        resize_long: int | None = None,
        limit_side_len: int | None = None,
        limit_type: SideRule | None = None,
        image_shape: tuple[int, int] | None = None,
        keep_ratio: bool = False,
    ) -> list[Step]:
        if height:
            return [Stretch(LINEAR, width, height) if width else page_to_height(height)]
        if image_shape:
            rows, columns = image_shape
            return [page_to_height(rows) if keep_ratio else Stretch(LINEAR, columns, rows)]
        is_pp_ocr = "PP-OCR" in _model_name(settings) or "PreProcess" not in settings
        usual = SideLimit(LINEAR) if is_pp_ocr or resize_long else SideLimit(LINEAR, 736, "min")
        side = next(each for each in (limit_side_len, resize_long, usual.side) if each is not None)
        return [SideLimit(LINEAR, side, limit_type or usual.rule)]

    ops: Ops = {"DetResizeForTest": resize, "DecodeImage": _decode, "NormalizeImage": _normalise}
    return Detector(spec.name, Preparation(_steps(settings, ops)), rules, has_fixed_size=bool(height))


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
        is_right_to_left=has_right_to_left("".join(dictionary.entries)),
    )


def _orienter(description: Description, settings: dict[str, Any]) -> Orienter:
    return Orienter(description.inputs[0].name, _line_preparation(description, settings, ORIENT))


def _table_reader(description: Description, settings: dict[str, Any]) -> TableReader:
    after, name = settings["PostProcess"], _model_name(settings)
    tokens = list(after["character_dict"])
    if after.get("merge_no_span_structure"):
        tokens = [*(token for token in tokens if token not in ("<td>", "<td></td>")), "<td></td>"]
    if odd := [token for token in tokens if not TOKEN.fullmatch(token)]:
        raise Unhonoured(f"The table model has the token {quote(odd[0])}, which Oarlock does not know.")
    widths = sorted((spec.shape or (-1,))[-1] for spec in description.outputs)
    if name.startswith("SLANeXt") or len(widths) != 2 or widths[1] not in (-1, len(tokens) + 2):
        raise Unhonoured(
            "A table model must give its cells' boxes and a score for each token, as SLANet does."
        )
    ops: Ops = {
        "DecodeImage": _decode,
        "TableBoxEncode": lambda in_box_format=None, out_box_format=None: [],
        "ResizeTableImage": lambda max_len=488, resize_bboxes=False: [LongSide(LINEAR, max_len)],
        "NormalizeImage": _normalise,
        "PaddingTableImage": lambda size=(488, 488): [Pad(*size[::-1])],
    }
    preparation = Preparation(_steps(settings, ops))
    return TableReader(description.inputs[0].name, preparation, tokens, scales_by_long_side=name != "SLANet")


def _line_preparation(description: Description, settings: dict[str, Any], role: str) -> Preparation:
    if description.inputs[0].image:
        return from_settings(description.inputs[0])
    fixed_height, fixed_width = _fixed_size(description)

    def resize(
        image_shape: tuple[int, int, int] = (3, 48, 320 if role == RECOGNIZE else 192),
        padding: bool = True,
        eval_mode: bool = False,  # These three only matter in training.
        infer_mode: bool = False,
        character_dict_path: Any = None,
    ) -> list[Step]:
        channels, height, width = map(int, image_shape)
        if channels != 3 or not padding:
            raise UnknownValue(*(("image_shape", image_shape) if padding else ("padding", padding)))
        height, widest = fixed_height or height, fixed_width or max(width, WIDEST_LINE * (role == RECOGNIZE))
        pad = PadToBucket(widest, height, narrowest=fixed_width or width)
        return [ToHeight(LINEAR, height, widest=widest), pad]

    name = "RecResizeImg" if role == RECOGNIZE else "ClsResizeImg"
    scale, pad, *colours = _steps(settings, {name: resize, "DecodeImage": _decode})
    return Preparation([scale, *colours, *normalise(1 / 255, 0.5, 0.5), pad])


def _decode(
    img_mode: str = "BGR", channel_first: bool = False, ignore_orientation: bool = False
) -> list[Step]:
    if channel_first:
        raise UnknownValue("channel_first", channel_first)
    return decode(img_mode=img_mode, ignore_orientation=ignore_orientation)


def _normalise(
    scale: float | str | None = None, mean: Any = None, std: Any = None, order: str = ""
) -> list[Step]:
    if order not in ("hwc", ""):
        raise UnknownValue("order", order)
    if std is not None and min(map(float, std)) <= 0:
        raise UnknownValue("std", std)
    return OPS["NormalizeImage"](scale, mean, std)


def _steps(settings: dict[str, Any], ops: Ops) -> list[Step]:
    """PaddleOCR applies each of these `ops`, whether it is listed or not."""
    listed = named((settings.get("PreProcess") or {}).get("transform_ops") or [])
    in_order: dict[str, Any] = dict.fromkeys(ops) | dict(listed)
    return build_steps(FILE, in_order.items(), {**ops, "ToCHWImage": OPS["ToCHWImage"]})


def _model_name(settings: dict[str, Any]) -> str:
    return str((settings.get("Global") or {}).get("model_name") or "")


def _fixed_size(description: Description) -> tuple[int | None, int | None]:
    _, _, height, width = description.inputs[0].shape or (-1,) * 4
    return (height if height > 0 else None), (width if width > 0 else None)


def _classes(description: Description) -> int:
    return (description.outputs[0].shape or (-1,))[-1]


def _check_signature(role: str, description: Description) -> None:
    if not has_shapes_of(role, description):
        has = [
            [list(spec.shape or ()) for spec in specs] for specs in (description.inputs, description.outputs)
        ]
        raise Unhonoured(
            f"A {role} takes [-1, 3, -1, -1] and gives {list(OUTPUT_SHAPES[role])}; "
            f"this model takes {has[0]} and gives {has[1]}."
        )
