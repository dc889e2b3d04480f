"""Toy models, where the server is the cost. Every server runs one instance of ONNX Runtime on one thread."""

import contextlib
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks.failure import each_or_its_error
from benchmarks.load import Load
from benchmarks.models import INPUT, build_model
from benchmarks.rivals import TritonSetting, best_triton, mosec
from benchmarks.rounds import race
from benchmarks.servers import oarlock
from benchmarks.wire import binary_request, json_request, predict_request

TRIAL_SECONDS, WARM_SECONDS = 1, 0.5
UNBATCHED, BATCHED, DELAYED = (TritonSetting(delay_us=delay) for delay in (None, 0, 500))


@dataclass(frozen=True)
class Workload:
    title: str
    model: str
    encode: object
    connections: int
    bodies: int
    triton: tuple[TritonSetting, ...]
    mosec_batch: int | None = None  # None leaves mosec out: its workers cannot read a binary body's header.


WORKLOADS = {
    "tiny": Workload("tiny MLP, JSON", "tiny", json_request, 64, 4096, (BATCHED, DELAYED), 32),
    "tiny-binary": Workload("tiny MLP, binary", "tiny", binary_request, 64, 4096, (BATCHED, DELAYED)),
    "tiny-1": Workload("tiny MLP, JSON", "tiny", json_request, 1, 4096, (UNBATCHED,), 1),
    "wide": Workload("wide MLP, JSON", "wide", json_request, 64, 512, (BATCHED, DELAYED), 32),
    "image": Workload("small CNN, 3 MB of JSON", "image", json_request, 8, 16, (UNBATCHED, BATCHED), 32),
}


def measure():
    return each_or_its_error({name: partial(measure_workload, each) for name, each in WORKLOADS.items()})


def measure_workload(workload):
    with tempfile.TemporaryDirectory(prefix="bench-") as scratch, contextlib.ExitStack() as stack:
        model = build_model(workload.model, Path(scratch))
        samples = [model.sample(seed) for seed in range(workload.bodies)]
        file, answers = model.folder / "model.onnx", [model.run(sample) for sample in samples]

        def load_for(server, name=model.name, encode=workload.encode):
            requests = (encode(name, {INPUT: sample}) for sample in samples)
            return Load(server.client, requests, answers, workload.connections)

        ours = stack.enter_context(oarlock(model.folder))
        contenders = {"oarlock": load_for(ours)}
        if workload.encode is json_request:
            contenders["predict"] = load_for(ours, encode=predict_request)
        if workload.mosec_batch:
            contenders["mosec"] = load_for(stack.enter_context(mosec(file, model.name, workload.mosec_batch)))
        for load in contenders.values():
            load(WARM_SECONDS)
        triton = best_triton(file, workload.triton, load_for, TRIAL_SECONDS)
        setting, contenders["triton"] = stack.enter_context(triton)
        results = race(contenders)
    return {
        "title": workload.title,
        "connections": workload.connections,
        "triton_setting": setting,
        **results,
    }
