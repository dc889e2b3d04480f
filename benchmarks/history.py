"""Earlier commits of Oarlock, to measure against."""

import shutil
import subprocess
from pathlib import Path

from benchmarks.failure import BenchmarkError
from benchmarks.servers import oarlock

ROOT = Path(__file__).resolve().parents[1]
BASELINE = "48927c9"
BEFORE_DOCUMENTS = "18b55a3"
"""The last that read every page in one pass of the detector."""


def unpack(commit, scratch):
    """Whether its `service/` is now in `scratch`. A copy without git's history does not have it."""
    archive = scratch / f"{commit}.zip"
    command = ["git", "archive", "--output", archive, commit, "service"]
    if not shutil.which("git") or subprocess.run(command, cwd=ROOT, capture_output=True).returncode:
        print(f"Commit {commit} is not in this checkout's history.", flush=True)
        return False
    shutil.unpack_archive(archive, scratch)
    return True


def baseline(repository):
    """That commit on a copy of the models, untuned: `runtime: native` keeps it from tuning itself."""
    copy = Path(shutil.copytree(repository, f"{repository}-baseline"))
    for model in copy.iterdir():
        if not (manifest := model / "model.yaml").exists() or "runtime:" not in manifest.read_text():
            with manifest.open("a") as file:
                file.write("\nruntime: native\n")
    return earlier(BASELINE, copy)


def earlier(commit, repository):
    (scratch := repository.parent / commit).mkdir(exist_ok=True)
    if not unpack(commit, scratch):
        raise BenchmarkError(f"this needs commit {commit}; run it in a clone with its history")
    return oarlock(repository, variables={"PYTHONPATH": str(scratch / "service")})
