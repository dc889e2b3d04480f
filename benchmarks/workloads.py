"""What is measured, and on which servers."""

from dataclasses import dataclass, replace
from typing import Literal

SERVERS = {
    "oarlock": "Oarlock /v2",
    "predict": "Oarlock /predict",
    "triton": "Triton",
    "triton-tuned": "Triton tuned",
    "mosec": "mosec",
    "mosec-tuned": "mosec tuned",
    "echo": "ASGI echo",
    "paddle": "Paddle in process",
    "kernels": "Oarlock in process",
    "kernels-2": "Oarlock on two threads",
    "released": "Commit d480a06 in process",
    "voxelise": "Voxelising 3 points a voxel",
    "spconv": "spconv in process",
}
OURS = ("oarlock", "predict")
PEERS = ("triton", "mosec")


@dataclass(frozen=True)
class PeerSettings:
    """The defaults are the usual settings, which the targets are set against."""

    triton_threads: int = 8
    triton_delay_us: int | None = 0  # None turns dynamic batching off.
    mosec_batch: int = 32  # At one connection mosec never batches.


@dataclass(frozen=True)
class Workload:
    model: str
    encoding: Literal["json", "binary", "grpc"]
    connections: int
    servers: tuple[str, ...]
    tuned: PeerSettings = PeerSettings()  # The fastest that a sweep on two cores found.
    stretch: int = 1  # Lengthens the runs of slow requests, where the unfinished ones would count.
    repeat: int = 1  # Multiplies the rounds, where the servers are closer than the machine's noise.


_UNBATCHED = PeerSettings(triton_delay_us=None, mosec_batch=1)
_TINY_SERVERS = (*OURS, *PEERS, "triton-tuned", "echo")
WORKLOADS = {
    "tiny": Workload(
        "tiny", "json", 64, _TINY_SERVERS, PeerSettings(triton_threads=2, triton_delay_us=500), repeat=3
    ),
    "tiny-1": Workload("tiny", "json", 1, _TINY_SERVERS, _UNBATCHED, repeat=3),
    "wide": Workload("wide", "json", 64, (*OURS, *PEERS), repeat=3),
    "image-json": Workload("image", "json", 8, (*OURS, *PEERS), stretch=3),
    "image-binary": Workload(
        "image",
        "binary",
        8,
        ("oarlock", *PEERS, "triton-tuned", "mosec-tuned"),
        replace(_UNBATCHED, triton_threads=2),
    ),
    "tiny-grpc": Workload("tiny", "grpc", 64, ("oarlock", "triton")),
    "image-grpc": Workload("image", "grpc", 8, ("oarlock", "triton", "triton-tuned"), _UNBATCHED),
    "ocr-cls": Workload("ocr-cls", "binary", 64, ("oarlock", "paddle"), stretch=5, repeat=3),
}
STARTUP, SPARSE = "startup", "sparse"
STARTUP_WORKLOAD = Workload("tiny", "json", 1, ("predict", *PEERS))
SPARSE_SERVERS = ("predict", "kernels", "kernels-2", "released", "voxelise", "spconv", "paddle")
SPARSE_VOXELS = (2_000, 4_000, 10_000, 16_000, 40_000, 100_000)
PADDLE_VOXELS = (2_000, 4_000, 16_000)  # Its cost is quadratic: the last takes 10 to 30 s.


def sparse_workload(voxels):
    return f"{SPARSE}-{voxels}"
