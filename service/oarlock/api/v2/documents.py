"""Metadata, configuration, statistics and the repository, as the documents that both transports send."""

from collections.abc import Iterable
from typing import Any

from oarlock.api.v2.checks import Parameters, Unsupported
from oarlock.codecs.v2_tensors import DATATYPES
from oarlock.serving.engine import Engine
from oarlock.serving.grants import Grant
from oarlock.serving.listing import Entry, Listing
from oarlock.serving.servable import Servable
from oarlock.spec.description import InputSpec, OutputSpec
from oarlock.spec.tensors import DTYPES
from oarlock.version import VERSION

Document = dict[str, Any]

SERVER_METADATA: Document = {
    "name": "oarlock",
    "version": VERSION,
    "extensions": [
        "binary_tensor_data",
        "model_configuration",
        "model_repository",
        "schedule_policy",
        "statistics",
    ],
}
_PLATFORMS = {"onnx": "onnxruntime_onnx", "paddle": "paddle_inference"}
_STATES = {"ready": "READY", "idle": "READY", "loading": "LOADING", "draining": "UNLOADING"}


class Documents:
    def __init__(self, engine: Engine, grant: Grant) -> None:
        self.listing = Listing(engine, grant)

    async def metadata(self, name: str, version: str | None) -> Document:
        entry, servable = await self.listing.find_loaded(name, version)
        return {
            "name": entry.name,
            "versions": [entry.version] if version else [e.version for e in self._ready(name)],
            "platform": _platform(entry),
            "inputs": [_metadata(spec) for spec in servable.signature.raw_inputs.values()],
            "outputs": [_metadata(spec) for spec in servable.signature.outputs.values()],
        }

    async def config(self, name: str, version: str | None) -> Document:
        """A key that does not apply is left out: even a null changes what perf_analyzer does."""
        entry, servable = await self.listing.find_loaded(name, version)
        rows = max_batch_size(servable)
        config: Document = {
            "name": entry.name,
            "platform": _platform(entry),
            "backend": entry.source.backend,
            "max_batch_size": rows,
            "input": [_config(spec, rows) for spec in servable.signature.raw_inputs.values()],
            "output": [_config(spec, rows) for spec in servable.signature.outputs.values()],
        }
        if workers := servable.status().workers:
            kind = "KIND_GPU" if servable.report.description.device.startswith("gpu") else "KIND_CPU"
            config["instance_group"] = [{"name": entry.name, "kind": kind, "count": len(workers)}]
        if rows:
            wait = round(entry.source.manifest.batching.max_wait_ms * 1000)
            config["dynamic_batching"] = {"max_queue_delay_microseconds": wait}
        return config

    async def statistics(self, name: str | None, version: str | None) -> Document:
        entries = [entry for entry in self._ready(name) if entry.phase == "ready" or name is not None]
        if name is not None and (version or not entries):
            entries = [self.listing.find_ready(name, version)]
        return {
            "model_stats": [
                {"name": entry.name, "version": entry.version, **_statistics(entry)} for entry in entries
            ]
        }

    def index(self, only_ready: bool) -> list[Document]:
        """A version that is being replaced in place is listed once, as requests find it."""
        versions = dict.fromkeys((entry.name, entry.version) for entry in self.listing.entries())
        return [
            {
                "name": entry.name,
                "version": entry.version,
                "state": _STATES.get(entry.state, "UNAVAILABLE"),
                "reason": entry.error or ("unloaded" if entry.state == "stopped" else ""),
            }
            for entry in (self.listing.find(*version) for version in versions)
            if entry.can_answer or not only_ready
        ]

    async def load(self, name: str, parameters: Parameters) -> None:
        if any(key == "config" or key.startswith("file:") for key in parameters):
            raise Unsupported("uploaded files and configs")
        await self.listing.load(name)

    async def unload(self, name: str, parameters: Parameters) -> None:
        if parameters.get("unload_dependents") and self.listing.find(name).source.pipeline:
            raise Unsupported("unloading a pipeline's models with it")
        await self.listing.unload(name)

    def _ready(self, name: str | None) -> list[Entry]:
        ready = (e for e in self.listing.entries() if e.phase in ("ready", "idle") and name in (None, e.name))
        return list({(entry.name, entry.version): entry for entry in ready}.values())


def max_batch_size(servable: Servable) -> int:
    """Above 0, it tells a client that dimension 0 of every tensor counts rows. A sparse pair's does not."""
    signature = servable.signature
    specs: Iterable[InputSpec | OutputSpec] = (*signature.inputs.values(), *signature.outputs.values())
    has_rows = (
        all(spec.shape and spec.shape[0] == -1 for spec in specs)
        and not any(spec.sparse or spec.ragged for spec in signature.inputs.values())
        and all(spec.split == "rows" for spec in signature.outputs.values())
    )
    return servable.status().max_batch_size if has_rows and servable.report.batching.batches else 0


def _platform(entry: Entry) -> str:
    backend = entry.source.backend or ""
    return _PLATFORMS.get(backend, backend)


def _shape(spec: InputSpec | OutputSpec) -> list[int]:
    """The protocol cannot say that a rank is unknown."""
    return [-1] if spec.shape is None else list(spec.shape)


def _metadata(spec: InputSpec | OutputSpec) -> Document:
    return {"name": spec.name, "datatype": DATATYPES[DTYPES[spec.dtype]], "shape": _shape(spec)}


def _config(spec: InputSpec | OutputSpec, rows: int) -> Document:
    data_type = "STRING" if spec.dtype == "string" else DATATYPES[DTYPES[spec.dtype]]
    return {"name": spec.name, "data_type": f"TYPE_{data_type}", "dims": _shape(spec)[1 if rows else 0 :]}


def _statistics(entry: Entry) -> Document:
    def duration(count: int, seconds: float = 0) -> Document:
        return {"count": count, "ns": max(round(seconds * 1e9), 0)}

    stats, succeeded = entry.stats, entry.stats.outcomes["ok"]
    ran, runs, rows = stats.queue_seconds.count, stats.batch_size.count, int(stats.batch_size.total)
    if entry.source.pipeline:
        ran = runs = rows = succeeded  # It has no queue of its own, and perf_analyzer divides by these.
    return {
        "inference_count": rows,
        "execution_count": runs,
        "inference_stats": {
            "success": duration(succeeded, stats.request_seconds.total - stats.failed_seconds),
            "fail": duration(stats.request_seconds.count - succeeded, stats.failed_seconds),
            "queue": duration(ran, stats.queue_seconds.total),
            "compute_input": duration(ran),
            "compute_infer": duration(ran, stats.caller_run_seconds),
            "compute_output": duration(ran),
            "cache_hit": duration(0),
            "cache_miss": duration(0),
        },
    }
