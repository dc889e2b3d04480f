"""PaddleClas's inference.yml: classifiers, and backbones for retrieval."""

from typing import Any

from oarlock.errors import quote
from oarlock.tasks.base import Unhonoured
from oarlock.tasks.export_files import reading
from oarlock.tasks.pictures.readers.paddle_ops import (
    OPS,
    build_steps,
    label_list,
    named,
)
from oarlock.tasks.pictures.settings import Answering, Exported
from oarlock.tasks.pictures.steps import Size, Step


def read_classifier(file: str, settings: dict[str, Any]) -> Exported:
    def steps(_: Size) -> list[Step]:
        with reading(file):
            return build_steps(file, named(settings["PreProcess"]["transform_ops"]), OPS)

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
