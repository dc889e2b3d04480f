"""Which input site each output site reads through each tap of a window, laid out for the kernels."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.sparse import csc_array

from oarlock.backends.sparse.neighbours import Pairs, pairs_in_place, pairs_to_new_sites
from oarlock.backends.sparse.sites import Sites
from oarlock.backends.sparse.window import Window
from oarlock.spec.tensors import Array

# Few enough that a block's gathered rows and products stay in cache, and enough to hide the cost of a call.
_PAIRS_PER_BLOCK = 32768


@dataclass(frozen=True, slots=True, eq=False)
class Block:
    """The pairs of a run of output rows, grouped by tap."""

    rows: slice
    taps: list[tuple[int, slice]]  # Each tap that has pairs here, and where they are in `sources`.
    sources: Array
    scatter: csc_array  # [rows, pairs], a single 1 in each column: multiplying by it sums each row's pairs.

    @property
    def targets(self) -> Array:
        """Each pair's output row, counted from the block's first."""
        targets: Array = self.scatter.indices
        return targets


def rulebook_for(sites: Sites, window: Window) -> tuple[Sites, list[Block]]:
    """The output's sites and the blocks that cover them. They are kept for as long as `sites` lives."""
    if window not in sites.rulebooks:
        grid = window.output_grid(sites.grid)
        if window.keeps_sites:
            # None rather than `sites`, as a reference cycle would hold the memory until the next collection.
            sites.rulebooks[window] = None, _blocks(pairs_in_place(sites, window), len(sites))
        else:
            output, pairs = pairs_to_new_sites(sites, window, grid)
            sites.rulebooks[window] = output, _blocks(pairs, len(output))
    output, blocks = sites.rulebooks[window]
    return sites if output is None else output, blocks


def _blocks(pairs: list[Pairs], rows: int) -> list[Block]:
    if not rows:
        return []
    count = min(rows, -(-sum(len(tap.sources) for tap in pairs) // _PAIRS_PER_BLOCK))
    edges = np.arange(count + 1) * rows // count
    cuts = np.array([tap.targets.searchsorted(edges) for tap in pairs]).T
    longest = np.diff(cuts.sum(axis=1)).max()
    ones, columns = np.ones(longest, np.float32), np.arange(longest + 1, dtype=np.int32)

    blocks = []
    for (first, end), (starts, stops) in zip(pairwise(edges.tolist()), pairwise(cuts.tolist()), strict=True):
        taps, sources, targets, size = [], [], [], 0
        for tap, (start, stop) in enumerate(zip(starts, stops, strict=True)):
            if start < stop:
                taps.append((tap, slice(size, size := size + stop - start)))
                sources.append(pairs[tap].sources[start:stop])
                targets.append(pairs[tap].targets[start:stop])
        local = np.concatenate(targets, dtype=np.int32)
        local -= first
        scatter = csc_array((ones[:size], local, columns[: size + 1]), shape=(end - first, size))
        blocks.append(Block(slice(first, end), taps, np.concatenate(sources), scatter))
    return blocks
