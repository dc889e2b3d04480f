"""A task worker's process: call each function that comes, and send back its result."""

import os
import traceback
from time import perf_counter

from oarlock.errors import OarlockError, TooLarge
from oarlock.host.logs import without_message
from oarlock.spec.tensors import Tensors
from oarlock.workers.child_side import connect
from oarlock.workers.frames import Header
from oarlock.workers.values import as_tensors, from_front

_NICENESS = 2  # The front and the models come first, so that a flood of photos delays no small request.


def _answer(tensors: Tensors) -> tuple[Header, Tensors]:
    try:
        function, arguments = from_front(tensors)
        started = perf_counter()
        result = as_tensors(function(*arguments))
        return {"seconds": perf_counter() - started}, result
    except OarlockError as fault:
        error = fault
    except MemoryError:
        error = TooLarge("There is too little memory to work on this request.")
    except Exception as unforeseen:
        traceback.print_exception(without_message(unforeseen))
        error = OarlockError("The server failed on this request; its log has the details.")
    return {"code": error.code, "error": str(error).encode(errors="replace").decode()}, {}


if __name__ == "__main__":
    with connect() as front:
        os.nice(_NICENESS)
        while True:
            front.write(*_answer(front.read()[1]))
