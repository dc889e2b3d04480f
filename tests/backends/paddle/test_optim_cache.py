"""The cache of optimised programs is never stale, and never stops a start."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import paddle
import pytest
from paddle import nn

from backends.paddle.exports import (
    EXAMPLES,
    assert_same,
    copy_example,
    export,
    golden_cases,
    load_folder,
    plain_paddle,
)
from oarlock.backends import cache_folders
from oarlock.errors import LoadError
from support.downloads import ppocr

pytestmark = [pytest.mark.paddle, pytest.mark.filterwarnings("ignore")]
PLAIN = {"onednn": False}


@pytest.fixture
def start(load):
    """Load an example, check its answers, and tell what the cache did."""

    def start(name, **paddle):
        backend = load(EXAMPLES / name, device="cpu", paddle=paddle)
        for inputs, expected in golden_cases(EXAMPLES / name, backend.describe()):
            assert_same(backend.run(inputs), expected)
        return backend.describe().details["optim_cache"]

    return start


def entries(tmp_path):
    return sorted((tmp_path / "cache/paddle-optim").iterdir())


@pytest.mark.parametrize(
    ("name", "settings"),
    [("lenet-qat", {}), ("face-embedding", PLAIN), ("sparse-conv", {"sparse_engine": "paddle"})],
)
def test_a_second_start_uses_the_cache(start, name, settings):
    assert [start(name, **settings) for _ in range(3)] == ["built", "hit", "hit"]


@pytest.mark.parametrize("kind", ["det", "rec", "cls"])
def test_real_models_answer_alike_from_the_cache_as_shapes_change(load, kind):
    folder, rng = ppocr("paddle")[kind].parent, np.random.default_rng(0)
    reference, backends = plain_paddle(folder), [load(folder, device="cpu") for _ in range(2)]
    assert [backend.describe().details["optim_cache"] for backend in backends] == ["built", "hit"]
    for rows, width in ((1, 96), (2, 64), (1, 96)):
        x = rng.uniform(-1, 1, (rows, 3, 64 if kind == "det" else 48, width)).astype(np.float32)
        (expected,) = reference(x=x)
        for backend in backends:
            np.testing.assert_allclose(*backend.run({"x": x}).values(), expected, atol=1e-4)
            assert backend.describe().details["onednn"]


@pytest.mark.parametrize("precision", ["bf16", "int8"])
def test_a_lower_precision_answers_alike_from_the_cache(load, precision):
    if not getattr(paddle.base.core, f"supports_{precision.replace('bf', 'bfloat')}")():
        pytest.skip(f"this CPU has no {precision}")
    built, hit = (load(EXAMPLES / "lenet-qat", device="cpu", precision=precision) for _ in range(2))
    assert hit.describe().details["optim_cache"] == "hit"
    inputs, _ = next(golden_cases(EXAMPLES / "lenet-qat", built.describe()))
    assert_same(hit.run(inputs), list(built.run(inputs).values()))


def test_it_is_skipped_where_paddle_could_not_read_it_back(tmp_path, start):
    assert all(start("face-embedding").startswith("skipped") for _ in range(2))
    assert entries(tmp_path) == []


def test_other_options_have_their_own_entry(start):
    assert [start("lenet-qat"), start("lenet-qat", **PLAIN), start("lenet-qat")] == ["built", "built", "hit"]


def test_new_weights_under_the_same_name_and_time_are_served(tmp_path, load):
    linear, x, answers = nn.Linear(3, 2), np.ones((1, 3), np.float32), []
    for seed in range(2):
        folder = export(tmp_path / "model", lambda x: linear(x), [linear], seed=seed, x=[-1, 3])
        for path in folder.iterdir():
            os.utime(path, (1, 1))
        answers += plain_paddle(folder)(x=x)
        assert_same(load(folder, paddle=PLAIN).run({"x": x}), answers[-1:])
    assert not np.allclose(*answers)


@pytest.mark.parametrize("damage", [lambda data: data[:-4], lambda data: bytes(len(data)), None])
def test_a_damaged_entry_is_rebuilt(tmp_path, start, damage):
    start("lenet-qat")
    (entry,) = entries(tmp_path)
    for path in list(entry.iterdir()):
        path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
        assert [start("lenet-qat"), start("lenet-qat")] == ["built", "hit"]


def test_workers_that_start_together_leave_one_entry(tmp_path, start):
    with ThreadPoolExecutor(3) as pool:
        assert "built" in list(pool.map(start, ["lenet-qat"] * 3))
    assert len(entries(tmp_path)) == 1


def test_the_cache_is_bounded(tmp_path, start, monkeypatch):
    start("lenet-qat")
    (old,) = entries(tmp_path)
    (abandoned := old.with_name(".private-killed")).mkdir()
    for folder in (old, abandoned):
        os.utime(folder, (1, 1))
    monkeypatch.setattr(cache_folders, "MAX_BYTES", 1.5 * sum(path.stat().st_size for path in old.iterdir()))
    start("lenet-qat", **PLAIN)
    (new,) = entries(tmp_path)
    assert new not in (old, abandoned)


def test_a_chosen_folder_is_used_and_the_model_folder_is_left_alone(tmp_path, load):
    folder = copy_example("lenet-qat", tmp_path)
    before = sorted(folder.rglob("*"))
    load(folder, paddle={"optim_cache_dir": tmp_path / "chosen"})
    assert len(list((tmp_path / "chosen/paddle-optim").iterdir())) == 1
    assert sorted(folder.rglob("*")) == before


def test_an_unwritable_folder_is_an_error_only_when_it_was_chosen(tmp_path, load):
    (file := tmp_path / "file").touch()
    with pytest.raises(LoadError, match=r"paddle\.optim_cache_dir cannot be written: Not a directory\.$"):
        load(EXAMPLES / "lenet-qat", paddle={"optim_cache_dir": file})
    assert load_folder(EXAMPLES / "lenet-qat", file).describe().details["optim_cache"].startswith("skipped")
