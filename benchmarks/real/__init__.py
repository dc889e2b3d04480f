"""Real models, where the runtime is the cost: Oarlock as installed and tuned, Triton, and bare runtimes."""

from benchmarks.real.races import measure

__all__ = ["measure"]
