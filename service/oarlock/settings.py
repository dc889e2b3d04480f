"""The server's settings. Each is a flag of `oarlock serve` and an `OARLOCK_*` environment variable."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, SecretStr, field_validator, model_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict


def default_cache_dir() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path("~/.cache").expanduser()) / "oarlock"


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="OARLOCK_", env_ignore_empty=True, frozen=True, allow_inf_nan=False
    )

    path: str = Field(
        "models",
        description="A repository, one model folder, one model file, hf://OWNER/REPO[/FILE] or s3://BUCKET/PREFIX.",
    )
    host: str = Field("127.0.0.1", description="The address to listen on; 0.0.0.0 is every interface.")
    port: int = Field(8000, ge=0, le=65535, description="The HTTP port; 0 picks a free one.")
    grpc_port: int | None = Field(None, ge=0, le=65535, description="Also serve gRPC, on this port.")
    metrics_port: int | None = Field(
        None, ge=0, le=65535, description="Also serve /metrics on this port, with no key, and nothing else."
    )
    cache_dir: Path = Field(
        default_factory=default_cache_dir,
        description="Where private copies of models and optimised programs go. Default: ~/.cache/oarlock.",
    )
    ready: Literal["all", "any"] = Field(
        "all", description="Whether /readyz first waits for all of the models found at start, or for any."
    )
    poll_seconds: float = Field(2, ge=0, description="Time between scans of PATH; 0 turns reloading off.")
    load_timeout_seconds: float = Field(600, gt=0, description="A load that takes longer has failed.")
    shutdown_delay_seconds: float = Field(
        0, ge=0, description="How long to go on serving after SIGTERM, while /readyz answers 503."
    )
    stall_timeout_seconds: float = Field(
        30, gt=0, description="How long an upload, or the reading of a reply, may make no progress."
    )
    max_body_mb: float = Field(64, gt=0, description="The largest request body, also after decompression.")
    max_tensor_mb: float = Field(256, gt=0, description="One request's tensors, at their expanded size.")
    max_pages: int = Field(1000, ge=1, description="The most pages in one request for OCR.")
    max_item_seconds: float = Field(120, gt=0, description="A task worker's time for one item or page.")
    max_item_mb: float = Field(1024, gt=0, description="A task worker's memory for one item or page.")
    max_pending_mb: float = Field(1024, gt=0, description="All admitted requests and unsent replies.")
    max_json_depth: int = Field(64, ge=4, le=256, description="The deepest nesting in a JSON body.")
    task_workers: int | None = Field(
        None,
        ge=1,
        description="Processes for pictures, text and large JSON. Default: the usable CPUs.",
    )
    allow_code: bool = Field(False, description="Load the `hooks` and `custom_ops` that a model.yaml names.")
    load: Literal["eager", "on-demand"] = Field(
        "eager", description="Load each model at start, or at its first request."
    )
    tune: bool = Field(
        False, description="Run `oarlock tune` first, for the models whose results are not cached."
    )
    max_models_mb: float | None = Field(
        None, gt=0, description="Memory for loaded models. Past it, on-demand models go back to idle."
    )
    record_dir: Path | None = Field(None, description="Keep some requests and answers here, as golden cases.")
    record_share: float = Field(0.01, ge=0, le=1, description="The share of requests that is recorded.")
    record_mb: float = Field(100, gt=0, description="The most that --record-dir holds; the oldest cases go.")
    keys_file: Path | None = Field(
        None, description="Named keys, each with its models and its rate, in YAML."
    )
    api_key: SecretStr | None = Field(None, description="Require `Authorization: Bearer KEY`.")
    admin_key: SecretStr | None = Field(None, description="Turn on load and unload, behind this key.")
    tls_cert: Path | None = Field(None, description="Serve TLS with this PEM certificate chain.")
    tls_key: Path | None = Field(None, description="The PEM private key of the certificate.")
    cors_origins: Annotated[tuple[str, ...], NoDecode] = Field(
        (), description="Origins that browsers may call from, separated by commas, or *."
    )
    allowed_hosts: Annotated[tuple[str, ...], NoDecode] = Field(
        (), description="Names besides localhost that a server with no key answers to, with commas, or *."
    )
    log_format: Literal["text", "json"] = Field("text", description="Readable lines, or one object a line.")
    log_level: Literal["debug", "info", "warning", "error"] = Field("info", description="The least logged.")
    access_log: bool = Field(False, description="Log every inference request, not only those that fail.")

    @model_validator(mode="before")
    @classmethod
    def _ignore_service_links(cls, values: dict[str, Any]) -> dict[str, Any]:
        # Kubernetes sets OARLOCK_PORT=tcp://... in every pod beside a Service named oarlock.
        links = ("tcp://", "udp://", "sctp://")
        return {key: value for key, value in values.items() if not str(value).startswith(links)}

    @field_validator("path", mode="before")
    @classmethod
    def _accept_path_objects(cls, value: Any) -> Any:
        return os.fspath(value) if isinstance(value, os.PathLike) else value

    @field_validator("load", mode="before")
    @classmethod
    def _accept_the_spelling_of_model_yaml(cls, value: Any) -> Any:
        return "on-demand" if value == "on_demand" else value

    @field_validator("api_key", "admin_key")
    @classmethod
    def _strip_key(cls, key: SecretStr | None) -> SecretStr | None:
        # A secret made with `echo` ends in a newline, which no header can carry.
        if key is not None and not key.get_secret_value().strip():
            raise ValueError("a key cannot be blank")
        return key and SecretStr(key.get_secret_value().strip())

    @field_validator("cors_origins", "allowed_hosts", mode="before")
    @classmethod
    def _split_at_commas(cls, value: Any) -> Any:
        return value.replace(",", " ").split() if isinstance(value, str) else value

    @model_validator(mode="after")
    def _check_tls(self) -> "Settings":
        if (self.tls_cert is None) != (self.tls_key is None):
            raise ValueError("--tls-cert and --tls-key go together")
        return self
