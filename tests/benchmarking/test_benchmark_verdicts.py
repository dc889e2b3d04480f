"""The benchmark's figures can be trusted: it refuses wrong answers and reports missed targets."""

import numpy as np
import pytest
from benchmarks.failure import BenchmarkError
from benchmarks.report import PAGE, write_report
from benchmarks.scores import scores
from benchmarks.servers import serving
from benchmarks.sparse.measure import Judge
from benchmarks.sparse.net import cloud
from benchmarks.wire import ENCODINGS
from benchmarks.workloads import WORKLOADS


def runs_of(workload, metric, **figures):
    return [
        {"workload": workload, "server": server, metric: value}
        for server, values in figures.items()
        for value in values
    ]


@pytest.mark.parametrize(
    ("runs", "value", "met"),
    [
        (runs_of("wide", "rate", oarlock=[1, 105, 900], triton=[50] * 3, mosec=[100] * 3), 1.05, False),
        (runs_of("tiny-1", "p50_ms", predict=[1], triton=[2]), 0.5, True),
        (runs_of("startup", "idle_mb", predict=[201]), 201, False),
        (runs_of("sparse-16000", "ms", predict=[40, 50, 60], paddle=[30_000]), 600, True),
        (
            runs_of("sparse-100000", "ms", kernels=[140]) + runs_of("sparse-10000", "ms", kernels=[10]),
            14,
            False,
        ),
    ],
)
def test_a_verdict_compares_medians_with_the_best_rival(runs, value, met):
    (score,) = scores(runs)
    assert (score.value, score.met) == (pytest.approx(value), met)


def test_a_target_has_no_verdict_until_all_its_rivals_ran():
    assert not list(scores(runs_of("wide", "rate", oarlock=[200], triton=[100])))


def test_the_report_keeps_the_prose_of_the_page(tmp_path):
    machine = {"cpu": "Some CPU", "cores": 2, "software": ["Python"]}
    runs = runs_of("tiny", "rate", oarlock=[90], triton=[100]) + runs_of("sparse-2000", "ms", kernels=[5])
    write_report({"machine": machine, "rounds": 1, "seconds": 1, "runs": runs}, tmp_path)
    page = (tmp_path / PAGE.name).read_text()
    assert "| 0.90x | 0.90 to 0.90 | at least 1x | **missed** |" in page
    assert page.count("| tiny | rows/s | Oarlock /v2 | Triton |") == 1
    assert page.partition("## Method")[2] == PAGE.read_text().partition("## Method")[2] != ""


def test_sparse_answers_must_agree_in_all_but_order():
    judge, (indices, values) = Judge(), cloud(50)
    judge.check(50, indices, values)
    judge.check(50, indices[:, ::-1], values[::-1])
    with pytest.raises(BenchmarkError, match="wrong answer"):
        judge.check(50, indices, values[::-1])
    with pytest.raises(BenchmarkError, match="active sites"):
        judge.check(50, indices + 1, values)


@pytest.mark.system
def test_a_wrong_answer_under_load_ends_the_run(tmp_path):
    sample = np.ones((1, 32), np.float32)
    with (
        serving("echo", tmp_path, WORKLOADS["tiny"]) as server,
        pytest.raises(BenchmarkError, match="wrong answer"),
    ):
        server.client.load(ENCODINGS["echo"]("tiny", sample), 2 * sample, connections=1, seconds=1)
