"""A converter in a process of its own, since it may abort, and the front imports neither runtime."""

import asyncio
import json
import os
import re
import resource
import signal
import sys
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from oarlock.errors import LoadError, OarlockError, SetupError, error_for
from oarlock.host.parent import end_with_parent

_MESSAGE = "oarlock says: "
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")


class ChildFailed(LoadError):
    def __init__(self, status: int, printed: list[str], said: dict[str, Any]) -> None:
        super().__init__(
            f"was killed by {signal.Signals(-status).name}" if status < 0 else f"exited with status {status}"
        )
        self.printed, self.said = printed, said


def require_extra(extra: str, *packages: str) -> None:
    if package := next((name for name in packages if find_spec(name) is None), None):
        raise SetupError(
            f"This command needs {package}. Install it from Oarlock's source folder: pip install '.[{extra}]'"
        )


async def run_child(
    module: str,
    order: dict[str, Any],
    scratch: Path,
    on_step: Callable[[int], None] = lambda step: None,
    in_worker: bool = False,
) -> dict[str, Any]:
    """The module's result. It calls `serve_order`, and whatever it leaves behind lies in `scratch`."""
    environment = {"PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "TMPDIR": str(scratch)}
    child = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", module, json.dumps(order, default=os.fspath)),
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
        env=os.environ | environment | {"ORT_DISABLE_TELEMETRY": "1"},
        limit=1 << 28,
        # Ctrl-C is for a command, which then ends its child. A worker is paused together with its own.
        start_new_session=not in_worker,
    )
    printed, said = [], {}
    try:
        assert child.stdout is not None
        async for raw in child.stdout:
            line = raw.decode(errors="replace")
            if line.startswith(_MESSAGE):
                said = json.loads(line.removeprefix(_MESSAGE))
                on_step(said.get("step", 0))
            elif line.strip():
                printed.append(_COLOURS.sub("", line).strip())
        await child.wait()
    finally:
        if child.returncode is None:
            child.kill()
            await child.wait()
    if "error" in said:
        raise error_for(said["code"], said["error"])
    if "result" not in said:
        raise ChildFailed(child.returncode or 0, printed, said)
    return dict(said["result"])


def say(**message: Any) -> None:
    print(f"\n{_MESSAGE}{json.dumps(message)}", flush=True)


def serve_order(work: Callable[..., dict[str, Any]]) -> None:
    end_with_parent()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    try:
        say(result=work(**json.loads(sys.argv[1])))
    except OarlockError as error:
        say(code=error.code, error=str(error))
