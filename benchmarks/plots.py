"""The two pictures of docs/performance.md."""

from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, StrMethodFormatter

from benchmarks.scores import METRICS, higher_is_better, number
from benchmarks.tables import dense_figures, measured, sparse_workloads
from benchmarks.workloads import SERVERS

COLOURS = {
    "oarlock": "#0b5cad",
    "predict": "#6fb1e8",
    "kernels": "#0b5cad",
    "kernels-2": "#06305c",
    "released": "#d98b1f",
    "voxelise": "#8a6fb0",
    "triton": "#d98b1f",
    "triton-tuned": "#efc583",
    "mosec": "#8a6fb0",
    "mosec-tuned": "#c3b3db",
    "echo": "#b5b5b5",
    "paddle": "#777777",
    "spconv": "#3a9d5d",
}
COLUMNS = 3


def plot_dense(runs, path):
    panels = list(measured(runs, dense_figures()))
    lines = max(1, -(-len(panels) // COLUMNS))
    figure = Figure(figsize=(4 * COLUMNS, 2 * lines), layout="constrained")
    for place, (workload, metric, found) in enumerate(panels, 1):
        axes = figure.add_subplot(lines, COLUMNS, place)
        for line, series in enumerate(found.values()):
            axes.barh(line, series.median, color=COLOURS[series.server])
            axes.plot(series.values, [line] * len(series.values), ".", color="black", markersize=4)
            end = (max(series.values), line)
            axes.annotate(number(series.median), end, (5, 0), textcoords="offset points", va="center")
        better = "higher" if higher_is_better(metric) else "lower"
        axes.set_title(f"{workload}: {METRICS[metric]} ({better} is better)", loc="right", fontsize=10)
        axes.set_yticks(range(len(found)), [SERVERS[server] for server in found])
        axes.set(xticks=[], ylim=(5.5, -0.5))
        axes.margins(x=0.3)
        axes.spines[["top", "right", "bottom", "left"]].set_visible(False)
    figure.savefig(path, dpi=100)


def plot_sparse(runs, path):
    sizes = sparse_workloads(runs)
    by_workload = {
        name: found for name, _, found in measured(runs, [(name, "ms") for name in sizes.values()])
    }
    figure = Figure(figsize=(8, 4.5), layout="constrained")
    axes = figure.add_subplot(xscale="log", yscale="log", xlabel="Voxels", ylabel="Milliseconds")
    for server, label in SERVERS.items():
        times = {
            size: by_workload[name][server].median
            for size, name in sizes.items()
            if server in by_workload[name]
        }
        if times:
            axes.plot(list(times), list(times.values()), "o-", color=COLOURS[server], label=label)
            axes.legend(frameon=False)
    axes.set(title="Four sparse 3-D convolutions on one thread (lower is better)", xticks=list(sizes))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(StrMethodFormatter("{x:,g}"))
        axis.set_minor_formatter(NullFormatter())
    axes.grid(alpha=0.3)
    figure.savefig(path, dpi=100)
