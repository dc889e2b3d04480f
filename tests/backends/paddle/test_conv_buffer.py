"""The lists that Paddle's GPU kernels trust without checking."""

import pytest
from paddle import nn, sparse

from backends.paddle.exports import EXAMPLES, export_sparse, files_in
from oarlock.backends.paddle.conv_buffer import choose_conv_buffer
from oarlock.backends.paddle.model import read_program
from oarlock.errors import LoadError
from oarlock.spec.manifest import Paddle

pytestmark = [pytest.mark.paddle, pytest.mark.filterwarnings("ignore")]


def buffer(folder, setting="auto"):
    setting = Paddle(sparse_conv_buffer=setting).sparse_conv_buffer
    lists, notes = choose_conv_buffer(setting, read_program(files_in(folder)).graph)
    return lists and lists.model_dump(mode="json"), len(notes)


def test_the_voxel_backbone_has_a_slot_for_each_of_its_convs():
    assert len(buffer(EXAMPLES / "voxel-backbone")[0]["kernels"]) == 11
    assert buffer(EXAMPLES / "voxel-backbone", False) == (None, 0)


def test_written_lists_are_checked_against_the_program(tmp_path):
    net = nn.Sequential(
        sparse.nn.Conv3D(2, 2, [3, 1, 2], stride=[2, 1, 1]),
        sparse.nn.SubmConv3D(2, 2, 5),
        sparse.nn.Conv3D(2, 2, 2, stride=2),
    )
    export_sparse(tmp_path, lambda x: net(x).to_dense(), [net], (1, 9, 9, 9, 2))
    lists = {"kernels": [[3, 1, 2], [5, 5, 5], [2, 2, 2]], "strides": [[2, 1, 1], [1, 1, 1], [2, 2, 2]]}
    assert buffer(tmp_path) == buffer(tmp_path, lists) == (lists, 0)
    assert buffer(tmp_path, {name: rows[::2] for name, rows in lists.items()}) == (lists, 1)
    for wrong in (slice(None, None, -1), slice(2), slice(0)):
        with pytest.raises(LoadError, match=r"have kernels \[\[3, 1, 2\], \[5, 5, 5\], \[2, 2, 2\]\] and"):
            buffer(tmp_path, {name: rows[wrong] for name, rows in lists.items()})


@pytest.mark.parametrize("risk", ["dilation", "order"])
def test_there_is_none_where_it_could_overflow(tmp_path, risk):
    convs = [sparse.nn.Conv2D(2, 2, 3, stride=2, dilation=2)]
    if risk == "order":
        convs = [sparse.nn.SubmConv2D(2, 2, 5), sparse.nn.SubmConv2D(2, 2, 3)]
    export_sparse(tmp_path, lambda x: [conv(x).to_dense() for conv in convs], convs, (1, 9, 9, 2))
    assert buffer(tmp_path) == (None, 0)
    with pytest.raises(LoadError, match="cannot be honoured"):
        buffer(tmp_path, {"kernels": [[3, 3]], "strides": [[2, 2]]})
