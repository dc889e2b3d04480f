"""`model.yaml`: every key is optional."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)

from oarlock.errors import quote
from oarlock.spec.yaml_files import Section, explain


def _one_of(choices: str) -> WrapValidator:
    """One message for a union, in place of pydantic's one per alternative."""

    def validate(value: Any, handler: ValidatorFunctionWrapHandler) -> Any:
        try:
            return handler(value)
        except ValidationError:
            found = "" if isinstance(value, list | dict) else f", not {quote(value)}"
            raise ValueError(f"expected {choices}{found}") from None

    return WrapValidator(validate)


def _size_or_dynamic(size: int) -> int:
    if size < 1 and size != -1:
        raise ValueError(f"expected a positive size or -1, not {size}")
    return size


Size = Annotated[int, AfterValidator(_size_or_dynamic)]
Name = Annotated[str, Field(min_length=1)]
Switch = Annotated[Literal["auto"] | bool, _one_of("auto, true or false")]
PerChannel = Annotated[float | tuple[float, ...], _one_of("a number, or a list with one per channel")]


class Batching(Section):
    enabled: Switch = "auto"
    max_size: PositiveInt = 64
    max_mb: PositiveFloat = 16
    max_wait_ms: NonNegativeFloat = 0
    max_queue: PositiveInt = 1024
    pad: Annotated[Literal["auto", False], _one_of("auto or false")] = "auto"


class Gpu(Section):
    memory_pool_mb: PositiveInt = 100
    tensorrt: bool = False
    shape_ranges: dict[str, tuple[tuple[PositiveInt, ...], tuple[PositiveInt, ...]]] = Field(
        default_factory=dict
    )

    @model_validator(mode="after")
    def _check_ranges(self) -> "Gpu":
        if self.shape_ranges and not self.tensorrt:
            raise ValueError("shape_ranges needs `tensorrt: true`")
        return self


class ConvBuffer(Section):
    kernels: tuple[tuple[PositiveInt, ...], ...]
    strides: tuple[tuple[PositiveInt, ...], ...]


def _conv_buffer(value: Any, handler: ValidatorFunctionWrapHandler) -> Any:
    if not isinstance(value, dict):
        return _one_of("auto, false, or `kernels` and `strides`").func(value, handler)  # type: ignore[call-arg]
    try:
        return ConvBuffer.model_validate(value)
    except ValidationError as error:
        raise ValueError(explain(error)) from None


class Paddle(Section):
    onednn: Switch = "auto"
    optim_cache_dir: Path | None = None
    sparse_conv_buffer: Annotated[Literal["auto", False] | ConvBuffer, WrapValidator(_conv_buffer)] = "auto"
    sparse_engine: Literal["auto", "paddle", "oarlock"] = "auto"


class ImageOptions(Section):
    size: tuple[Size, Size] | None = None
    multiple_of: PositiveInt = 1
    fit: Literal["stretch", "crop", "letterbox"] = "stretch"
    crop_pct: Annotated[float, Field(ge=0.1, le=1)] = 1
    fill: Annotated[int, Field(ge=0, le=255)] = 114
    filter: Literal[
        "nearest",
        "bilinear",
        "bicubic",
        "lanczos",
        "box",
        "hamming",
        "opencv-nearest",
        "opencv-linear",
        "opencv-cubic",
        "opencv-lanczos4",
        "opencv-area",
    ] = "bilinear"
    layout: Literal["NCHW", "NHWC"] | None = None
    color: Literal["RGB", "BGR"] = "RGB"
    scale: PositiveFloat | None = None
    mean: PerChannel = 0.0
    std: PerChannel = 1.0

    @model_validator(mode="after")
    def _check(self) -> "ImageOptions":
        for key, fit in (("crop_pct", "crop"), ("fill", "letterbox")):
            if self.fit != fit and getattr(self, key) != ImageOptions.model_fields[key].default:
                raise ValueError(f"{key} needs `fit: {fit}`")
        if 0 in (self.std if isinstance(self.std, tuple) else (self.std,)):
            raise ValueError("std cannot be 0")
        return self


class InputOptions(Section):
    rename: Name | None = None
    shape: tuple[Size, ...] | None = None
    warmup_shape: tuple[PositiveInt, ...] | None = None
    range: Annotated[tuple[int | float, int | float] | None, _one_of("[lowest, highest]")] = None
    image: ImageOptions | None = None
    offsets: Name | None = None

    @model_validator(mode="after")
    def _check_range(self) -> "InputOptions":
        if self.range and self.range[0] > self.range[1]:
            raise ValueError(f"range {list(self.range)} is empty; write [lowest, highest]")
        return self


class OutputOptions(Section):
    rename: Name | None = None


class Golden(Section):
    rtol: NonNegativeFloat = 1e-3
    atol: NonNegativeFloat = 1e-4
    output_layout: Literal["NCHW", "NHWC"] | None = None


class TextOptions(Section):
    """What is left out comes from the exporter's files."""

    tokenizer: Name | None = None
    max_tokens: PositiveInt | None = None
    pooling: Literal["mean", "cls", "max", "last", "splade"] | None = None
    normalize: bool | None = None
    activation: Literal["softmax", "sigmoid", "none"] | None = None
    prompts: dict[Name, str] = Field(default_factory=dict)
    default_prompt: Name | None = None


class ScanOptions(Section):
    fields: Annotated[int, Field(ge=3, le=64)] = 4
    voxel_size: tuple[PositiveFloat, PositiveFloat, PositiveFloat] | None = None
    range: tuple[float, float, float, float, float, float] | None = None
    max_points: PositiveInt = 5
    max_voxels: PositiveInt = 40_000


class Release(Section):
    same_signature: bool = False


def _not_a_number(alias: str) -> str:
    if alias.isdigit() or "/" in alias:
        raise ValueError("an alias cannot be a number or hold a slash")
    return alias


def _whole(shares: dict[int, float]) -> dict[int, float]:
    if shares and abs(sum(shares.values()) - 100) > 0.1:
        raise ValueError(f"the shares are per cent, and add up to {sum(shares.values()):g}, not 100")
    return shares


def _with_underscore(value: Any) -> Any:
    """The flag is spelt `--load on-demand`, and users write it so here too."""
    return value.replace("-", "_") if isinstance(value, str) else value


Alias = Annotated[Name, AfterValidator(_not_a_number)]
Label = Annotated[str, Field(coerce_numbers_to_str=True)]
Labels = Annotated[Name | tuple[Label, ...], _one_of("a file's name or a list of labels")]
Versions = Literal["latest", "all"] | Annotated[tuple[NonNegativeInt, ...], Field(min_length=1)]
Device = Annotated[str, Field(pattern=r"^(auto|cpu|gpu|gpu:[0-9]+)$"), _one_of("auto, cpu, gpu or gpu:N")]


class TritonLabels(tuple[str, ...]):
    """`labels` from a config.pbtxt. Unlike model.yaml's, they fail no load if they do not fit."""


class Manifest(Section):
    file: Name | None = None
    versions: Annotated[Versions, _one_of("latest, all or a list such as [1, 3]")] = "latest"
    device: Device = "auto"
    precision: Literal["fp32", "fp16", "bf16", "int8"] = "fp32"
    instances: Annotated[int, Field(ge=1, le=256)] = 1
    threads: Annotated[Literal["auto"] | PositiveInt, _one_of("auto or a positive number")] = "auto"
    deterministic: bool = False
    timeout_ms: PositiveFloat = 60_000
    max_run_ms: PositiveFloat = 60_000
    batching: Batching = Batching()
    gpu: Gpu = Gpu()
    paddle: Paddle = Paddle()
    inputs: dict[str, InputOptions] = Field(default_factory=dict)
    outputs: dict[str, OutputOptions] = Field(default_factory=dict)
    golden: Golden = Golden()
    release: Release = Release()
    task: Literal["auto", "none", "classify", "detect", "segment", "embed", "rerank", "entities"] = "auto"
    labels: Labels | None = None
    columns: tuple[Label, ...] | None = None
    text: TextOptions | None = None
    scan: ScanOptions | None = None
    hooks: Name | None = None
    custom_ops: tuple[Name, ...] = ()
    runtime: Literal["auto", "native", "onnxruntime", "openvino"] = "auto"
    aliases: dict[Alias, NonNegativeInt] = Field(default_factory=dict)
    traffic: Annotated[dict[NonNegativeInt, NonNegativeFloat], AfterValidator(_whole)] = Field(
        default_factory=dict
    )
    shadow: NonNegativeInt | None = None
    load: Annotated[Literal["eager", "on_demand"] | None, BeforeValidator(_with_underscore)] = None
    isolation: Literal["auto", "process"] = "auto"


ROUTING_KEYS = {"versions", "aliases", "traffic", "shadow", "load"}
"""They say which versions are loaded and reached, so a change to them reloads no weights."""
