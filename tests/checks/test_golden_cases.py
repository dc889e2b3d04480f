"""What the golden gate lets through, and what it says when it does not."""

import asyncio

import numpy as np
import pytest

from oarlock.checks.golden import passed, run_case
from oarlock.checks.golden_files import Case, read_cases
from oarlock.errors import LoadError
from oarlock.spec.description import InputSpec, OutputSpec
from oarlock.spec.manifest import Golden
from oarlock.spec.signature import Signature

SIGNATURE = Signature(
    [InputSpec("x", "float32", (-1, 2))], [OutputSpec(name, "float32", (-1, 2)) for name in ("a", "b")]
)
PICTURE = np.arange(24.0).reshape(1, 2, 3, 4)
PAIR = np.float32([[1, 2]])


def gate(actual, expected, **rules):
    async def run(_):
        return {"y": np.array(actual)}

    case, signature = (
        Case("case", {}, {"y": np.array(expected)}),
        Signature([], [OutputSpec("y", "float32", None)]),
    )
    return passed(asyncio.run(run_case(case, signature, Golden(**rules), run)))


@pytest.mark.parametrize(
    ("actual", "expected", "rules"),
    [
        ([1000.5, 0.00005], [1000.0, 0.0], {}),
        ([1.4], [1.0], {"atol": 0.5}),
        ([np.nan, np.inf], [np.nan, np.inf], {}),
        (["cat"], ["cat"], {}),
        (PICTURE.transpose(0, 2, 3, 1), PICTURE, {"output_layout": "NCHW"}),
        (PICTURE, PICTURE.transpose(0, 2, 3, 1), {"output_layout": "NHWC"}),
    ],
)
def test_answers_that_match(actual, expected, rules):
    assert [match.output for match in gate(actual, expected, **rules)] == ["y"]


@pytest.mark.parametrize(
    ("actual", "expected", "words"),
    [
        ([1.0, 2.25], [1.0, 2.0], "up to 0.25 (at [1] it is 2.25, not 2.0)"),
        (3.0, 1.0, "up to 2 "),
        ([np.nan], [1.0], "up to inf"),
        ([1e30], [np.inf], "up to inf"),
        ([(1 << 60) + 1], [1 << 60], "up to 1 "),
        ([10_001], [10_000.0], "up to 1 "),
        (["cat"], ["dog"], "it is cat, not dog"),
        ([[1.0, 1.0]], [1.0], "has shape [1, 2], not [1]"),
        (PICTURE.transpose(0, 2, 3, 1), PICTURE, "set golden.output_layout"),
    ],
)
def test_answers_that_do_not(actual, expected, words):
    with pytest.raises(LoadError, match="Golden case 'case' fails: output 'y'") as refusal:
        gate(actual, expected)
    assert words in str(refusal.value)


def test_an_out_file_from_windows_is_matched_by_name_and_then_by_position(tmp_path):
    PAIR.tofile(tmp_path / "case.bin")
    (tmp_path / "case.out").write_bytes(b"\xef\xbb\xbfConv-12 2 1 2\r\n1 2 \r\nb 2 1 2\r\n3 4 \r\n")
    [case] = read_cases(tmp_path, SIGNATURE)
    assert case.inputs["x"].tolist() == [[1, 2]]
    assert {name: array.tolist() for name, array in case.expected.items()} == {"a": [[1, 2]], "b": [[3, 4]]}


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"case.npz": b"PK\x03\x04"}, "cut short"),
        ({"case.npz": {"x": PAIR}}, "none of the outputs"),
        ({"case.npz": {"x": PAIR, "aa": PAIR}}, "did you mean 'a'"),
        ({"case.npz": {"x": PAIR, "a": np.array([{}])}}, "plain arrays"),
        ({"case.bin": bytes(8)}, "no case.out"),
        ({"case.out": b"a 2 1 2\n1 2"}, "no case.bin"),
        ({"case.bin": bytes(7), "case.out": b"a 2 1 2\n1 2"}, "8 bytes, not 7"),
        ({"case.bin": bytes(8), "case.out": b"a 2 1 2\n1"}, "a line of its values"),
        ({"case.bin": bytes(8), "case.out": b""}, "a line of its values"),
    ],
)
def test_a_case_that_cannot_be_read_shuts_the_gate(tmp_path, files, words):
    for name, content in files.items():
        if isinstance(content, dict):
            np.savez(tmp_path / name, **content)
        else:
            (tmp_path / name).write_bytes(content)
    with pytest.raises(LoadError, match=words):
        read_cases(tmp_path, SIGNATURE)
