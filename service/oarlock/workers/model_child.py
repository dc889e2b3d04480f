"""A worker process: load one model, check it, then run each batch that comes."""

import gc
import os
import sys
from time import perf_counter

from oarlock.backends.model import Model, summarize
from oarlock.checks.loading import check_model
from oarlock.errors import LoadError, ModelError, OarlockError
from oarlock.spec.tensors import Tensors
from oarlock.workers.child_side import connect
from oarlock.workers.frames import Frame, Front
from oarlock.workers.messages import ORDER, REPORT, Order
from oarlock.workers.placement import read_on


def main(front: Front) -> None:
    header, _ = front.read()
    order = ORDER.validate_json(header["order"])
    try:
        model = Model(order.spec)
        report, sample = check_model(model, order.spec.manifest, order.folder / "golden")
    except Exception as error:
        unforeseen = f"The model could not be loaded: {type(error).__name__}: {summarize(error)}"
        message = str(error) if isinstance(error, LoadError) else unforeseen
        front.write({"error": _without_paths(message, order)}, {})
        return
    front.write({"report": REPORT.dump_json(report).decode()}, sample)
    gc.freeze()
    cpu = None
    while True:
        cpu = _answer(read_on(cpu, front), front, model, order, sample if report.warmed_up else None)


def _answer(frame: Frame, front: Front, model: Model, order: Order, sample: Tensors | None) -> int | None:
    """Returns the CPU on which to wait for the next frame, if any."""
    header, tensors = frame
    started = perf_counter()
    try:
        outputs = model.run(tensors)
        order.reply_limit.check(sum([array.nbytes for array in outputs.values()]), "The reply")
    except OarlockError as error:
        reply = {
            "seconds": perf_counter() - started,
            "code": error.code,
            "error": _without_paths(str(error), order),
        }
        if header["lone"] and sample is not None and isinstance(error, ModelError):
            _exit_if_broken(model, sample)
        front.write(reply, {})
    else:
        front.write({"seconds": perf_counter() - started}, outputs)
    return header.get("wait_on")


def _exit_if_broken(model: Model, sample: Tensors) -> None:
    """A CUDA fault is permanent. The request may then be innocent, and the front retries it."""
    try:
        model.run(sample)
    except OarlockError as error:
        print(f"The warm-up sample no longer runs. {error}", file=sys.stderr, flush=True)
        os._exit(1)


def _without_paths(message: str, order: Order) -> str:
    for folder in (order.folder, order.spec.cache_dir, sys.prefix):
        message = message.replace(f"{folder}/", "")
    return message.encode(errors="replace").decode()


if __name__ == "__main__":
    with connect() as connection:
        main(connection)
