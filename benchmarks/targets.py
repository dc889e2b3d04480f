"""What Oarlock should reach."""

from dataclasses import dataclass

from benchmarks.workloads import PEERS, STARTUP, sparse_workload


@dataclass(frozen=True)
class Target:
    """A bound on a metric: on its ratio to the best of `rivals`, or without rivals on the figure itself."""

    workload: str
    metric: str
    server: str
    bound: float | None  # None reports the ratio and asks nothing of it.
    rivals: tuple[str, ...] = ("triton",)
    rival_workload: str | None = None  # Where it is not `workload`.
    speed_up: bool = False  # The ratio is the rival's time over ours.


def _growth(metric, server):
    return Target(sparse_workload(100_000), metric, server, 12, (server,), sparse_workload(10_000))


TARGETS = (
    Target("tiny", "rate", "oarlock", 1.0),
    Target("tiny", "rate", "predict", 0.85),
    Target("tiny", "rate", "oarlock", None, ("triton-tuned",)),
    Target("tiny", "rate", "oarlock", None, ("mosec",)),
    Target("tiny", "rate", "oarlock", None, ("echo",)),
    Target("tiny-1", "rate", "oarlock", 1.0),
    Target("tiny-1", "p50_ms", "oarlock", 1.1),
    Target("tiny-1", "p50_ms", "predict", 1.1),
    Target("tiny-1", "rate", "oarlock", None, ("triton-tuned",)),
    Target("tiny-1", "p50_ms", "oarlock", None, ("triton-tuned",)),
    Target("wide", "rate", "oarlock", 1.1, PEERS),
    Target("wide", "rate", "predict", 0.95),
    Target("image-json", "rate", "oarlock", 1.8),
    Target("image-json", "rate", "predict", 1.5),
    Target("image-json", "rate", "oarlock", None, ("mosec",)),
    Target("image-binary", "rate", "oarlock", 1.2),
    Target("image-binary", "rate", "oarlock", None, ("triton-tuned",)),
    Target("tiny-grpc", "rate", "oarlock", None),
    Target("image-grpc", "rate", "oarlock", None),
    Target("image-grpc", "rate", "oarlock", None, ("triton-tuned",)),
    Target("ocr-cls", "rate", "oarlock", 0.9, ("paddle",)),
    Target(STARTUP, "idle_mb", "predict", 200, ()),
    Target(STARTUP, "ready_s", "predict", 3, ()),
    Target(sparse_workload(16_000), "ms", "predict", 100, ("paddle",), speed_up=True),
    *(
        Target(sparse_workload(voxels), "ms", server, bound, (rival,), speed_up=True)
        for server, rival, bound in (
            ("kernels", "released", 1.7),
            ("kernels", "spconv", 2.5),
            ("kernels-2", "kernels", None),
        )
        for voxels in (16_000, 40_000, 100_000)
    ),
    Target(sparse_workload(40_000), "ms", "voxelise", 1.0, ("kernels",), speed_up=True),
    _growth("ms", "voxelise"),
    _growth("ms", "predict"),
    _growth("ms", "kernels"),
    _growth("peak_mb", "kernels"),
)
