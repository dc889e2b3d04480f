"""The three file formats: what is read from them, and which files are refused."""

import json
import shutil

import numpy as np
import paddle
import pytest
from paddle import nn
from paddle.base.proto.framework_pb2 import ProgramDesc

from backends.paddle.exports import (
    EXAMPLES,
    assert_same,
    copy_example,
    export,
    export_legacy,
    files_in,
    golden_cases,
)
from oarlock.backends.paddle.legacy_program import LegacyProgram
from oarlock.backends.paddle.weights import Weights
from oarlock.errors import InvalidInput, LoadError, ModelError
from oarlock.spec.description import InputSpec, OutputSpec

pytestmark = [pytest.mark.paddle, pytest.mark.filterwarnings("ignore")]


def assert_golden(backend, folder):
    cases = list(golden_cases(folder, backend.describe()))
    assert cases
    for inputs, expected in cases:
        assert_same(backend.run(inputs), expected)


@pytest.mark.parametrize("name", ["face-embedding", "lenet-qat", "sparse-conv", "voxel-backbone"])
def test_examples_give_their_golden_answers(load, name):
    assert_golden(load(EXAMPLES / name), EXAMPLES / name)


def test_the_signature_is_known_before_any_run(load):
    description = load(EXAMPLES / "face-embedding").describe()
    assert description.inputs == (InputSpec("image", "float32", (-1, 3, 112, 112)),)
    assert description.outputs == (OutputSpec("fetch_name_0", "float32", (-1, 128)),)
    assert (description.device, description.notes, description.unbatchable) == ("cpu", (), None)
    assert description.details["runtime"] == f"Paddle Inference {paddle.__version__}"
    assert description.details["quantization"] is None
    assert load(EXAMPLES / "lenet-qat").describe().details["quantization"] == "fake quantisation ops"


@pytest.mark.parametrize("combined", [True, False])
def test_the_oldest_layouts_load(tmp_path, load, combined):
    files, folder = files_in(EXAMPLES / "lenet-qat"), tmp_path / "old"
    folder.mkdir()
    shutil.copy(files.graph, folder / "__model__")
    graph = LegacyProgram(files.graph).graph
    groups = {"__params__": graph.parameters} if combined else {name: [name] for name in graph.parameters}
    for file, names in groups.items():
        Weights(files, graph).write(names, folder / file)
    assert_golden(load(folder), EXAMPLES / "lenet-qat")
    if not combined:
        (folder / file).unlink()
        with pytest.raises(LoadError, match=f"needs the parameter '{file}'"):
            load(folder)


@pytest.mark.parametrize("save", [export, export_legacy])
def test_inputs_are_bound_by_name_in_a_program_without_weights(tmp_path, load, save):
    backend = load(save(tmp_path, lambda z, a: (z - a, z * 2), z=[-1, 2], a=[-1, 2]))
    assert [spec.name for spec in backend.describe().inputs] == ["z", "a"]
    a, z = np.float32([[1, 2]]), np.float32([[10, 30]])
    assert_same(backend.run({"a": a, "z": z}), [z - a, z * 2])


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int8", "int32", "int64", "float16", "float64"])
def test_every_plain_dtype_passes(tmp_path, load, dtype):
    backend = load(export(tmp_path, lambda x: x.astype("float32").astype(dtype), x=(dtype, [-1])))
    assert backend.describe().inputs[0].dtype == backend.describe().outputs[0].dtype == dtype
    x = np.array([1, 0, 7], dtype)
    result = backend.run({"x": x})["fetch_name_0"]
    assert (result.dtype, result.tolist()) == (x.dtype, x.tolist())


def test_scalars_and_empty_strided_and_read_only_arrays(tmp_path, load):
    backend = load(export(tmp_path, lambda x, k: (x * k, paddle.assign(k + 1)), x=[-1, 2], k=[]))
    k, wide = np.array(3, np.float32), np.arange(8, dtype=np.float32).reshape(2, 4)
    wide.flags.writeable = False
    arrays = [wide[:, ::2], wide.T, wide.reshape(4, 2), wide[:0, :2]]
    results = [backend.run({"x": x, "k": k}) for x in arrays]
    for x, outputs in zip(arrays, results, strict=True):  # No run has overwritten an earlier one's.
        assert_same(outputs, [x * k, np.array(4, np.float32)])


@pytest.mark.parametrize("save", [export, export_legacy])
def test_ids_are_limited_to_the_smallest_table_that_they_index(tmp_path, load, save):
    def forward(ids, shifted):
        def look_up(ids, rows):
            return nn.functional.embedding(ids, paddle.full([rows, 3], 1.0))

        return look_up(ids, 50) + look_up(ids.unsqueeze(1), 20)[:, 0] + look_up(shifted + 1, 9)

    folder = save(tmp_path, forward, ids=("int64", [-1, 4]), shifted=("int64", [-1, 4]))
    backend, ids = load(folder), np.zeros((1, 4), np.int64)
    assert {spec.name: spec.range for spec in backend.describe().inputs} == {"ids": (0, 19), "shifted": None}
    assert_same(backend.run({"ids": ids, "shifted": ids - 1}), [np.full((1, 4, 3), 3, np.float32)])
    for shift in (-2, 8):
        with pytest.raises(InvalidInput, match=f"computes the id {shift + 1}"):
            backend.run({"ids": ids, "shifted": ids + shift})


@pytest.mark.parametrize("name", ["face-embedding", "lenet-qat", "sparse-conv"])
def test_weights_cut_short_never_load(tmp_path, load, name):
    folder = copy_example(name, tmp_path)
    whole = (folder / "model.pdiparams").read_bytes()
    lengths = {
        0,
        1,
        16,
        len(whole) - 1,
        len(whole) - 4,
        *np.random.default_rng(0).integers(len(whole), size=25),
    }
    for length in lengths:
        (folder / "model.pdiparams").write_bytes(whole[:length])
        with pytest.raises(LoadError, match=r"^model\.pdiparams is cut short"):
            load(folder)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda whole: whole + b"\0" * 3, "3 bytes follow the last parameter"),
        (lambda whole: (EXAMPLES / "face-embedding/model.pdiparams").read_bytes(), "belongs to another"),
        (lambda whole: b"version https://git-lfs.github.com/spec/v1\n", "is not a Paddle weights file"),
        (lambda whole: bytes(len(whole)), "is not a Paddle weights file"),
    ],
)
def test_other_weights_are_refused(tmp_path, load, change, message):
    params = copy_example("lenet-qat", tmp_path) / "model.pdiparams"
    params.write_bytes(change(params.read_bytes()))
    with pytest.raises(LoadError, match=message):
        load(params.parent)


@pytest.mark.parametrize("name", ["face-embedding", "lenet-qat"])
def test_a_program_cut_short_is_refused(tmp_path, load, name):
    graph = files_in(copy_example(name, tmp_path)).graph
    whole = graph.read_bytes()
    for content in (b"", whole[:100], whole[: len(whole) // 2], b"[]", b'{"program": 1}'):
        graph.write_bytes(content)
        with pytest.raises(LoadError, match=f"^{graph.name} .*cut short"):
            load(graph.parent)


@pytest.mark.parametrize("dialect", ["3", "1", "vendor"])
def test_custom_ops_in_a_json_program_are_named(tmp_path, load, dialect):
    graph = export(tmp_path, lambda x: paddle.tanh(paddle.sin(paddle.exp(x))), x=[-1]) / "model.json"
    text = json.dumps(json.loads(graph.read_text()))
    graph.write_text(text.replace("1.tanh", f"{dialect}.voxelize").replace("1.exp", f"{dialect}.iou3d"))
    with pytest.raises(
        LoadError, match=r"does not have: iou3d, voxelize; for a custom op.*custom_ops:.*--allow-code"
    ):
        load(tmp_path)


def test_custom_ops_in_a_legacy_program_are_named(tmp_path, load):
    graph = copy_example("lenet-qat", tmp_path) / "model.pdmodel"
    program = ProgramDesc.FromString(graph.read_bytes())
    next(op for op in program.blocks[0].ops if op.type == "softmax").type = "hard_voxelize"
    graph.write_bytes(program.SerializeToString())
    with pytest.raises(LoadError, match=r"does not have: hard_voxelize; for a custom op"):
        load(graph.parent)


@pytest.mark.parametrize("dtype", ["complex64", "int16"])
def test_a_type_that_cannot_be_served_is_named(tmp_path, load, dtype):
    export(tmp_path, lambda x: x.astype(dtype), x=[-1])
    with pytest.raises(LoadError, match=f"'fetch_name_0' has the type {dtype}"):
        load(tmp_path)


def test_an_export_that_lost_its_last_op_is_refused(tmp_path, load):
    with pytest.raises(LoadError, match="returns its input 'x' under the same name"):
        load(export(tmp_path, lambda x: x + 1, x=[-1]))


@pytest.mark.parametrize("save", [export, export_legacy])
def test_a_failed_run_gives_one_clean_sentence_and_harms_no_other(tmp_path, load, save):
    backend = load(save(tmp_path, lambda x: x.reshape([-1, 3]), x=[-1]))
    for _ in range(2):
        with pytest.raises(ModelError, match=r"shape") as caught:
            backend.run({"x": np.zeros(4, np.float32)})
        assert not any(
            mark in str(caught.value) for mark in ("\n", ".py", ".cc", "/", "Traceback", "user code")
        )
        assert_same(backend.run({"x": np.ones(6, np.float32)}), [np.ones((2, 3), np.float32)])
    assert backend.describe().details["onednn"]


def test_a_dense_batch_norm_on_batch_statistics_is_not_batched(tmp_path, load):
    def forward(x):
        ones = paddle.ones([2])
        return nn.functional.batch_norm(x, ones * 0, ones * 1, ones, ones, use_global_stats=False)

    description = load(export(tmp_path, forward, x=[-1, 2])).describe()
    assert "batch statistics" in description.unbatchable
    assert "batch statistics" in description.notes[0]
