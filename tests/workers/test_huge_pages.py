"""A worker's heap may use huge pages, unless the user's own tunables say otherwise."""

import platform
from pathlib import Path

import pytest

from support import onnx_models
from support.rig import worker_pid
from support.server import Server

MODE = Path("/sys/kernel/mm/transparent_hugepage/enabled")
LIBRARY, VERSION = platform.libc_ver()

pytestmark = pytest.mark.skipif(
    LIBRARY != "glibc"
    or tuple(map(int, VERSION.split("."))) < (2, 35)
    or not MODE.exists()
    or "[madvise]" not in MODE.read_text(),
    reason="huge pages are not a matter of asking here",
)


def heap_asks_for_huge_pages(pid):
    area, flags = "", []
    for line in Path(f"/proc/{pid}/smaps").read_text().splitlines():
        if not line.split()[0].endswith(":"):
            area = line
        elif line.startswith("VmFlags:") and area.endswith("[heap]"):
            flags += line.split()
    assert flags
    return "hg" in flags


@pytest.mark.parametrize(
    ("tunables", "expected"),
    [("", True), ("glibc.malloc.arena_max=2", True), ("glibc.malloc.hugetlb=0", False)],
)
def test_a_worker_asks_for_huge_pages(tmp_path, tunables, expected):
    onnx_models.scale(tmp_path / "double")
    with Server(tmp_path, env={"GLIBC_TUNABLES": tunables}) as server:
        assert heap_asks_for_huge_pages(worker_pid(server, "double")) == expected
