"""Real models, where the runtime is the cost: Oarlock after `oarlock tune`, Triton, and bare runtimes."""

from benchmarks.real.races import measure

__all__ = ["measure"]
