"""The results as Markdown, by the name of the place in docs/performance.md that each text fills."""

from benchmarks.targets import OVER_PADDLE, OVER_TRITON, TARGETS

MISSING = "not measured"
_RUNTIMES = {"onnxruntime": "ONNX Runtime", "openvino": "OpenVINO", "paddle": "Paddle"}


def number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def _table(header, rows):
    lines = (header, ["---"] * len(header), *(row + [""] * (len(header) - len(row)) for row in rows))
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _verdict(values, least=None, most=None):
    """It comes from the figures before they are rounded."""
    if least is not None:
        bound, is_met = f"≥ {least:g}", min(values) >= least
    elif most is not None:
        bound, is_met = f"≤ {most:g}", max(values) <= most
    else:
        return ""
    return f"{bound}, {'met' if is_met else '**missed**'}"


def _speed(figures):
    if figures is None:
        return ""
    return number(figures["rate"]) + (f" ({number(figures['p99_ms'])})" if "p99_ms" in figures else "")


def _against(ours, rival, least):
    ratio = ours["rate"] / rival["rate"]
    rounds = [our / their for our, their in zip(ours["rates"], rival["rates"], strict=True)]
    spread = f"{number(min(rounds))} to {number(max(rounds))}"
    return [f"**{number(ratio)}x** ({spread})", _verdict([ratio], least=least)]


def workloads(results, part):
    """Those of a part that races servers, by name. One that failed holds only `error`."""
    figures = results.get(part, {}).get("figures", {})
    return {name: each for name, each in figures.items() if isinstance(each, dict) and name != "pair"}


def _real(results):
    rows, paddle_rows = [], []
    for name, race in workloads(results, "real").items():
        if "error" in race:
            rows.append([name, MISSING])
            continue

        def row(title, ours, rival, rival_name, least, race=race):
            cells = [title, _RUNTIMES.get(race["settings"][ours], race["settings"][ours]), _speed(race[ours])]
            cells += [f"{rival_name} {_speed(race[rival])}"]
            bare = number(race[ours]["rate"] / race["bare"]["rate"])
            return [*cells, *_against(race[ours], race[rival], least), f"{bare}x"]

        title = f"{race['title']}, {race['connections']} clients"
        rows.append(row(title, "oarlock", "triton", "Triton", OVER_TRITON[name]))
        if "paddle" in race:
            title = f"{race['title']}, Paddle files"
            paddle_rows.append(row(title, "paddle_files", "paddle", "Paddle", OVER_PADDLE))
    header = ["Workload", "Runtime", "Oarlock", "Against", "Ratio", "Target", "Of bare"]
    return _table(header, rows + paddle_rows) if rows else MISSING


def _toy(results):
    rows = []
    for name, race in workloads(results, "toy").items():
        if "error" in race:
            rows.append([name, MISSING])
            continue
        speeds = [_speed(race.get(server)) for server in ("oarlock", "predict", "triton", "mosec")]
        against = _against(race["oarlock"], race["triton"], OVER_TRITON.get(name))
        rows.append([race["title"], str(race["connections"]), *speeds, *against])
    header = [
        "Workload",
        "Clients",
        "`/v2`",
        "`/predict`",
        "Triton",
        "mosec",
        "`/v2` over Triton",
        "Target",
    ]
    return _table(header, rows) if rows else MISSING


def _target_row(target, results):
    try:
        found = target.read(results[target.part]["figures"])
    except KeyError:
        return [target.title, MISSING]
    values = found if isinstance(found, list) else [found]
    shown = ", ".join(number(value) + target.unit for value in values)
    return [target.title, shown, _verdict(values, target.least, target.most)]


def _machines(results):
    def described(machine):
        return f"{machine['cores']} cores of {machine['cpu']}, with {', '.join(machine['software'])}"

    machines = dict.fromkeys(described(part["machine"]) for part in results.values())
    return f"Measured on {'; and on '.join(machines)}." if machines else MISSING


def tables(results):
    return {
        "machine": _machines(results),
        "real": _real(results),
        "toy": _toy(results),
        "targets": _table(["Measure", "Result", "Target"], [_target_row(each, results) for each in TARGETS]),
    }
