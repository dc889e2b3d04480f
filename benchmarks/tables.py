"""The results as Markdown, by the name of the part of docs/performance.md that each text replaces."""

from benchmarks.scores import METRICS, best_series, number, scores
from benchmarks.workloads import SERVERS, SPARSE, STARTUP, WORKLOADS


def _table(header, rows):
    lines = (header, ["---"] * len(header), *rows)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines) if rows else ""


def _batch_note(series):
    return f" (batch of {series.rows})" if series.rows else ""


def measured(runs, wanted):
    """For each pair of workload and metric in `wanted`, the series of every server that has figures."""
    for workload, metric in wanted:
        each = (best_series(runs, workload, metric, [server]) for server in SERVERS)
        if found := {series.server: series for series in each if series}:
            yield workload, metric, found


def dense_figures():
    for name, workload in WORKLOADS.items():
        yield name, "rate"
        if workload.connections == 1:
            yield name, "p50_ms"
    yield from ((STARTUP, "ready_s"), (STARTUP, "idle_mb"))


def sparse_workloads(runs):
    """The sparse workloads that ran, by their number of voxels, smallest first."""
    names = {run["workload"] for run in runs if run["workload"].startswith(SPARSE)}
    return dict(sorted((int(name.rpartition("-")[2]), name) for name in names))


def _figures(runs, wanted):
    lines = list(measured(runs, wanted))
    servers = [server for server in SERVERS if any(server in found for *_, found in lines)]
    rows = []
    for workload, metric, found in lines:
        cells = {server: number(series.median) + _batch_note(series) for server, series in found.items()}
        rows.append([workload, METRICS[metric], *(cells.get(server, "") for server in servers)])
    return _table(["Workload", "Measure", *(SERVERS[server] for server in servers)], rows)


def _score_row(score):
    target, rival = score.target, score.rival
    unit, measure = "x" if rival else "", "speed-up" if target.speed_up else METRICS[target.metric]
    against = (target.rival_workload or SERVERS[rival.server] + _batch_note(rival)) if rival else ""
    row = [target.workload, measure, SERVERS[target.server], against, number(score.value) + unit]
    row.append(f"{number(min(score.by_round))} to {number(max(score.by_round))}")
    if target.bound is None:
        return [*row, "", ""]
    bound = f"{'at least' if score.at_least else 'at most'} {target.bound:g}{unit}"
    return [*row, bound, "met" if score.met else "**missed**"]


def tables(results):
    machine, runs = results["machine"], results["runs"]
    header = ["Workload", "Measure", "Of", "Against", "Result", "Rounds", "Target", "Verdict"]
    sizes = sparse_workloads(runs).values()
    return {
        "setup": f"Medians of {results['rounds']} interleaved rounds of {results['seconds']} s, on "
        f"{machine['cores']} cores of {machine['cpu']} that the load generator shares.\n"
        f"Versions: {', '.join(machine['software'])}.",
        "targets": _table(header, [_score_row(score) for score in scores(runs)]),
        "dense": _figures(runs, dense_figures()),
        "cpu": _figures(runs, [(name, metric) for name in WORKLOADS for metric in ("front_us", "worker_us")]),
        "sparse": _figures(runs, [(name, metric) for metric in ("ms", "peak_mb") for name in sizes]),
    }
