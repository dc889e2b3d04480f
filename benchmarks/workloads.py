"""What is measured, and on which servers."""

from dataclasses import dataclass
from typing import Literal

SERVERS = {
    "oarlock": "Oarlock /v2",
    "predict": "Oarlock /predict",
    "triton": "Triton",
    "mosec": "mosec",
    "echo": "ASGI echo",
    "paddle": "Paddle in process",
    "kernels": "Oarlock in process",
    "spconv": "spconv in process",
}
OURS = ("oarlock", "predict")
PEERS = ("triton", "mosec")


@dataclass(frozen=True)
class Tuning:
    """The peers' settings for one workload: the fastest that a sweep on two cores found."""

    triton_threads: int = 8
    triton_delay_us: int | None = 0  # None turns dynamic batching off.
    mosec_batch: int = 1


@dataclass(frozen=True)
class Workload:
    model: str
    encoding: Literal["json", "binary", "grpc"]
    connections: int
    servers: tuple[str, ...]
    tuning: Tuning = Tuning()
    stretch: int = 1  # Lengthens runs with so few requests that the unfinished ones would count.


WORKLOADS = {
    "tiny": Workload("tiny", "json", 64, (*OURS, *PEERS, "echo"), Tuning(2, 500, 32)),
    "tiny-1": Workload("tiny", "json", 1, (*OURS, *PEERS, "echo"), Tuning(8, None, 1)),
    "wide": Workload("wide", "json", 64, (*OURS, *PEERS), Tuning(1, 0, 64)),
    "image-json": Workload("image", "json", 8, (*OURS, *PEERS), Tuning(8, 0, 4), stretch=2),
    "image-binary": Workload("image", "binary", 8, ("oarlock", *PEERS), Tuning(2, None, 1)),
    "tiny-grpc": Workload("tiny", "grpc", 64, ("oarlock", "triton")),
    "image-grpc": Workload("image", "grpc", 8, ("oarlock", "triton"), Tuning(triton_delay_us=None)),
    "ocr-cls": Workload("ocr-cls", "binary", 16, ("oarlock", "paddle")),
}
STARTUP, SPARSE = "startup", "sparse"
STARTUP_WORKLOAD = Workload("tiny", "json", 1, ("predict", *PEERS))
SPARSE_SERVERS = ("predict", "kernels", "spconv", "paddle")
SPARSE_VOXELS = (2_000, 4_000, 10_000, 16_000, 40_000, 100_000)
PADDLE_VOXELS = (2_000, 4_000, 16_000)  # Its cost is quadratic: the last takes half a minute.


def sparse_workload(voxels):
    return f"{SPARSE}-{voxels}"
