"""A task worker's process. It calls each function that comes, and takes generators from step to step."""

import os
import traceback
from collections.abc import Generator
from time import perf_counter
from typing import Any

from oarlock.errors import OarlockError, TooLarge, error_for
from oarlock.host.logs import without_message
from oarlock.spec.runs import KeptFile, Runs
from oarlock.spec.tensors import Tensors
from oarlock.workers.child_side import connect
from oarlock.workers.frames import Header
from oarlock.workers.values import as_tensors, from_front

_NICENESS = 2  # The front and the models come first, so that a flood of photos delays no small request.

_paused: dict[int, Runs[Any]] = {}
"""The generators that wait for their runs, by the number of their work."""
_files: dict[str, KeptFile] = {}


def _step(header: Header, tensors: dict[str, Any]) -> tuple[bool, Any]:
    """Whether the work is done, and its result or else the runs that it waits for."""
    kept = {name: _files.get(name) or KeptFile(tensors.pop(name).tobytes(), name) for name in header["files"]}
    _files.clear()
    _files.update(kept)
    if "shared" in header and header["pauses"]:  # The front writes over that memory with the next step.
        tensors = {name: array.copy() for name, array in tensors.items()}
    number, given = header["work"], from_front(tensors | _files)
    if header["resumes"]:
        generator = _paused.pop(number)
    else:
        function, arguments = given
        generator, given = function(*arguments), None
        if not isinstance(generator, Generator):
            return True, generator
    try:
        runs = generator.throw(error_for(*given)) if isinstance(given, tuple) else generator.send(given)
    except StopIteration as end:
        return True, end.value
    _paused[number] = generator
    return False, runs


def _answer(header: Header, tensors: dict[str, Any]) -> tuple[Header, Tensors]:
    for number in header["dropped"]:
        _paused.pop(number, None)
    try:
        started = perf_counter()
        is_done, value = _step(header, tensors)
        return {"done": is_done, "seconds": perf_counter() - started}, as_tensors(value)
    except OarlockError as fault:
        error = fault
    except MemoryError:
        error = TooLarge("There is too little memory to work on this request.")
    except Exception as unforeseen:
        traceback.print_exception(without_message(unforeseen))
        error = OarlockError("The server failed on this request; its log has the details.")
    return {"code": error.code, "error": error.message}, {}


if __name__ == "__main__":
    with connect() as front:
        os.nice(_NICENESS)
        while True:
            front.write(*_answer(*front.read()))
