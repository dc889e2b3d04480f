"""`pipeline.yaml`."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt, model_validator

from oarlock.spec.manifest import Name
from oarlock.spec.yaml_files import Section
from oarlock.tasks.ocr.settings import ROLE_KEYS

OpName = Literal["sigmoid", "softmax", "argmax", "top_k", "l2_normalize", "mean_pool", "transpose"]

_OPTIONS = {
    None: {"version"},
    "softmax": {"axis"},
    "argmax": {"axis"},
    "l2_normalize": {"axis"},
    "top_k": {"k", "labels"},
    "transpose": {"perm"},
}


def _pinned(value: Any) -> Any:
    """`det` is short for `{model: det}`."""
    return value if value is None or isinstance(value, dict) else {"model": value}


def _as_text(version: Any) -> Any:
    if type(version) is int and version < 0:
        raise ValueError(f"expected a version's number or an alias, not {version}")
    return str(version) if type(version) is int else version


ModelName = Annotated[str, Field(min_length=1, coerce_numbers_to_str=True)]
Version = Annotated[Name, BeforeValidator(_as_text)]
"""A number or an alias."""


class PipelineStep(Section):
    name: Name | None = None
    model: ModelName | None = None
    op: OpName | None = None
    inputs: dict[str, Name] = Field(default_factory=dict)
    version: Version | None = None
    axis: int = -1
    k: PositiveInt = 5
    labels: Name | None = None
    perm: tuple[NonNegativeInt, ...] = ()

    @model_validator(mode="after")
    def _check(self) -> "PipelineStep":
        if (self.model is None) == (self.op is None):
            raise ValueError("a step needs either `model` or `op`")
        if self.name and (self.name == "request" or "." in self.name):
            raise ValueError("a step's name cannot be 'request' or hold a dot")
        for option in sorted(
            self.model_fields_set - {"name", "model", "op", "inputs", *_OPTIONS.get(self.op, ())}
        ):
            raise ValueError(f"{option!r} does not apply to {self.op or 'a model step'}")
        if self.op == "transpose" and (not self.perm or sorted(self.perm) != list(range(len(self.perm)))):
            raise ValueError("transpose needs `perm`, with each dimension once, such as [0, 2, 3, 1]")
        return self

    @property
    def title(self) -> str:
        """What sources and messages call it."""
        return self.name or self.model or str(self.op)


class Pinned(Section):
    model: ModelName
    version: Version | None = None


OptionalModel = Annotated[Pinned | None, BeforeValidator(_pinned)]


class OcrModels(Section):
    detect: Annotated[Pinned, BeforeValidator(_pinned)]
    recognize: Annotated[Pinned, BeforeValidator(_pinned)]
    orient: OptionalModel = None
    page_orient: OptionalModel = None
    layout: OptionalModel = None
    table: OptionalModel = None

    @model_validator(mode="after")
    def _check(self) -> "OcrModels":
        if self.table and not self.layout:
            raise ValueError("`table` needs `layout`, whose model finds the tables")
        return self

    def by_role(self) -> dict[str, Pinned]:
        return {role: model for role, key in ROLE_KEYS.items() if (model := getattr(self, key))}


class PipelineFile(Section):
    steps: Annotated[tuple[PipelineStep, ...], Field(min_length=1, max_length=200)] = ()
    outputs: dict[str, Name] = Field(default_factory=dict)
    ocr: OcrModels | None = None

    @model_validator(mode="after")
    def _check(self) -> "PipelineFile":
        if self.ocr and (self.steps or self.outputs):
            raise ValueError("`ocr` is a whole pipeline, so it takes no `steps` or `outputs` beside it")
        if not self.ocr and not self.steps:
            raise ValueError("steps: a value is required, unless the file has `ocr`")
        return self

    def needs(self) -> list[tuple[str, str | None]]:
        """The models that it runs, in the file's order, each with the version that it names."""
        parts: Iterable[Pinned | PipelineStep] = self.ocr.by_role().values() if self.ocr else self.steps
        return [(part.model, part.version) for part in parts if part.model]
