"""What both phases of the soak use."""

import contextlib
import io

from tests.support.server import Server

MIB = 1 << 20


@contextlib.contextmanager
def serving(*arguments):
    """A server whose log is shown only if the block raises."""
    log = io.StringIO()
    try:
        with contextlib.redirect_stdout(log), Server(*arguments) as server:
            yield server
    except Exception:
        print(log.getvalue()[-5000:])
        raise


def table(head, rows):
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in [head, ["---"] * len(head), *rows])
