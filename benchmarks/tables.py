"""The results as Markdown, by the name of the place in docs/performance.md that each text fills."""

from benchmarks.targets import TARGETS

MISSING = "not measured"
_RUNTIMES = {"onnxruntime": "ONNX Runtime", "openvino": "OpenVINO", "paddle": "Paddle"}

_SETUPS = {"oarlock": "default", "tuned": "tuned", "paddle_files": "default, Paddle files"}
_OCR_SETUPS = {
    "onnx": "ONNX files, default",
    "onnx, tuned": "ONNX files, tuned",
    "paddle": "Paddle files, default",
    "paddle, tuned": "Paddle files, tuned",
}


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


def _against(ours, rival):
    ratio = ours["rate"] / rival["rate"]
    rounds = [our / their for our, their in zip(ours["rates"], rival["rates"], strict=True)]
    spread = f"{number(min(rounds))} to {number(max(rounds))}"
    return f"**{number(ratio)}x** ({spread})"


def workloads(results, part):
    """Those of a part that races servers, by name. One that failed holds only `error`."""
    figures = results.get(part, {}).get("figures", {})
    return {name: each for name, each in figures.items() if isinstance(each, dict) and name != "pair"}


def _real(results):
    rows = []
    for name, race in workloads(results, "real").items():
        if "error" in race:
            rows.append([name, MISSING])
            continue
        limit = results["real"]["figures"]["peak_flops"] / race["flops"]
        for ours in (key for key in _SETUPS if key in race):
            runtime, rate = race["settings"][ours], race[ours]["rate"]
            title = f"{race['title']}, {race['connections']} clients" if ours == "oarlock" else ""
            cells = [
                title,
                _SETUPS[ours],
                _RUNTIMES[runtime],
                _speed(race[ours]),
                _against(race[ours], race["triton"]),
            ]
            rows.append([*cells, f"{number(rate / race[runtime]['rate'])}x", f"{rate / limit:.0%}"])
    header = ["Workload", "Setup", "Runtime", "Oarlock", "Over Triton", "Of a bare loop", "Of the limit"]
    return _table(header, rows) if rows else MISSING


def _ocr(results):
    pages, memory = results.get("ocr", {}).get("figures", {}).get("pages"), workloads(results, "memory")
    rows = []
    for name, title in _OCR_SETUPS.items() if pages else ():
        rows.append([title, _speed(pages[name]), _against(pages[name], pages["paddlex"])])
        if "pss_mib" in memory.get(name, {}):
            first, *_, last = map(number, memory[name]["pss_mib"])
            rows[-1] += [
                f"{first}, {last}, {number(memory[name]['most_mib'])}",
                number(memory["restart_s"][name]),
            ]
    header = ["Setup", "Pages a second", "Over PaddleX", "MiB: early, late, most", "Restart, s"]
    return _table(header, rows) if rows else MISSING


def _documents(results):
    right = results.get("documents", {}).get("figures", {}).get("right", {})
    rows = [
        [kind.capitalize(), *(f"{share:.1%}" for share in shares.values())] for kind, shares in right.items()
    ]
    return _table(["Page", "As a PDF", "As a scan", "rapidocr, on the scan"], rows) if rows else MISSING


def _toy(results):
    rows = []
    for name, race in workloads(results, "toy").items():
        if "error" in race:
            rows.append([name, MISSING])
            continue
        speeds = [_speed(race.get(server)) for server in ("oarlock", "predict", "triton", "mosec")]
        against = _against(race["oarlock"], race["triton"])
        rows.append([race["title"], str(race["connections"]), *speeds, against])
    header = [
        "Workload",
        "Clients",
        "`/v2`",
        "`/predict`",
        "Triton",
        "mosec",
        "`/v2` over Triton",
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
    machines = [part["machine"] for part in results.values()]
    cpus = dict.fromkeys(f"{machine['cores']} cores of {machine['cpu']}" for machine in machines)
    software = dict.fromkeys(name for machine in machines for name in machine["software"])
    return f"Measured on {' and '.join(cpus)}, with {', '.join(software)}." if machines else MISSING


def tables(results):
    return {
        "machine": _machines(results),
        "real": _real(results),
        "ocr": _ocr(results),
        "documents": _documents(results),
        "toy": _toy(results),
        "others": _table(
            ["Measure", "Result"], [_target_row(each, results)[:2] for each in TARGETS if each.is_for_users]
        ),
    }


def verdicts(results):
    """For developers, so not on the page."""
    return _table(["Measure", "Result", "Target"], [_target_row(each, results) for each in TARGETS])
