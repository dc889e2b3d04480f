"""One piece of work, such as a conversion, in a process of its own, since it may abort."""

import asyncio
import io
import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from oarlock.errors import LoadError, OarlockError, SetupError, error_for
from oarlock.host.children import begin_as_child, how_it_ended, start_child
from oarlock.host.cpus import usable_cpus

_MESSAGE = "oarlock says: "
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")


class ChildFailed(LoadError):
    def __init__(self, status: int, printed: list[str], said: dict[str, Any]) -> None:
        super().__init__(how_it_ended(status))
        self.printed, self.said = printed, said


def require_extra(extra: str, *packages: str) -> None:
    if package := next((name for name in packages if find_spec(name) is None), None):
        raise SetupError(
            f"This command needs {package}. Install it from Oarlock's source folder: pip install '.[{extra}]'"
        )


@contextmanager
def started(
    module: str,
    order: dict[str, Any],
    scratch: Path,
    in_worker: bool = False,
    variables: Mapping[str, str] = {},
) -> Iterator[Callable[[Callable[[Any], None]], dict[str, Any]]]:
    """Yields `wait(on_step)`, which blocks until the module has its result, and returns that.

    The module calls `serve_order`, and whatever it leaves behind lies in `scratch`. It ends with the block.
    """
    arguments, variables = [json.dumps(order, default=os.fspath)], {"TMPDIR": str(scratch), **variables}
    # A worker is killed together with the children in its session.
    child = start_child(module, arguments, usable_cpus(), variables=variables, own_session=not in_worker)
    assert isinstance(child.stdout, io.RawIOBase)
    output = io.BufferedReader(child.stdout)

    def wait(on_step: Callable[[Any], None]) -> dict[str, Any]:
        printed, said = [], {}
        while line := output.readline().decode(errors="replace"):
            if line.startswith(_MESSAGE):
                said = json.loads(line.removeprefix(_MESSAGE))
                if "step" in said:
                    on_step(said["step"])
            elif line.strip():
                printed.append(_COLOURS.sub("", line).strip())
        if "error" in said:
            raise error_for(said["code"], said["error"])
        if "result" not in said:
            raise ChildFailed(child.wait(), printed, said)
        return dict(said["result"])

    try:
        yield wait
    finally:
        child.kill()
        child.wait()
        output.close()


async def run_child(
    module: str,
    order: dict[str, Any],
    scratch: Path,
    on_step: Callable[[int], None] = lambda step: None,
    in_worker: bool = False,
) -> dict[str, Any]:
    with started(module, order, scratch, in_worker) as wait:
        return await asyncio.to_thread(wait, on_step)


def say(**message: Any) -> None:
    print(f"\n{_MESSAGE}{json.dumps(message)}", flush=True)


def serve_order(work: Callable[..., dict[str, Any]]) -> None:
    [order] = begin_as_child()
    try:
        say(result=work(**json.loads(order)))
    except OarlockError as error:
        say(code=error.code, error=str(error))
