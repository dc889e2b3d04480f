"""`pipeline.yaml`."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from oarlock.spec.manifest import Name
from oarlock.spec.yaml_files import Section

OpName = Literal["sigmoid", "softmax", "argmax", "top_k", "l2_normalize", "mean_pool", "transpose"]

_OPTIONS = {
    None: {"version"},
    "softmax": {"axis"},
    "argmax": {"axis"},
    "l2_normalize": {"axis"},
    "top_k": {"k", "labels"},
    "transpose": {"perm"},
}


class Step(Section):
    name: Name | None = None
    model: Annotated[str, Field(min_length=1, coerce_numbers_to_str=True)] | None = None
    op: OpName | None = None
    inputs: dict[str, Name] = Field(default_factory=dict)
    version: NonNegativeInt | None = None
    axis: int = -1
    k: PositiveInt = 5
    labels: Name | None = None
    perm: tuple[NonNegativeInt, ...] = ()

    @model_validator(mode="after")
    def _check(self) -> "Step":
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


class PipelineFile(Section):
    steps: Annotated[tuple[Step, ...], Field(min_length=1, max_length=200)]
    outputs: dict[str, Name] = Field(default_factory=dict)
