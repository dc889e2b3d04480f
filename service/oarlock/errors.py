"""The one exception tree. Each class has the `code` that callers see."""

from collections.abc import Iterable
from difflib import get_close_matches


class OarlockError(Exception):
    """The message is one sentence, safe to show to the caller."""

    code = "internal"

    @property
    def message(self) -> str:
        """Without the lone surrogates that a quoted input may hold, and that UTF-8 cannot."""
        return str(self).encode(errors="replace").decode()


class InvalidInput(OarlockError):
    code = "invalid_input"


class Unauthorized(OarlockError):
    code = "unauthorized"


class Forbidden(OarlockError):
    code = "forbidden"


class NotFound(OarlockError):
    code = "not_found"


class TooLarge(OarlockError):
    code = "too_large"


class ModelError(OarlockError):
    """The runtime raised on this request, run alone."""

    code = "model_error"


class WorkerCrashed(OarlockError):
    code = "worker_crashed"


class Overloaded(OarlockError):
    code = "overloaded"
    retry_seconds = 1


class RateLimited(OarlockError):
    code = "rate_limited"
    retry_seconds = 1


class Unavailable(OarlockError):
    code = "unavailable"


class Timeout(OarlockError):
    code = "timeout"


class LoadError(OarlockError):
    """A model cannot be served. The message becomes its `error` in /models."""

    code = "load_failed"


class CheckFailed(LoadError):
    """The model loads, and does not give the answer that a golden case expects."""


class SetupError(OarlockError):
    """The server or a command cannot start as it was asked to. The message is for the operator."""

    code = "setup"


def for_the_log(error: OarlockError) -> str:
    """The message, unless it is of a kind that may quote the request's data."""
    if isinstance(error, InvalidInput):
        return "The input was refused; only the reply says why."
    return (
        "The model failed on this input; only the reply says how."
        if isinstance(error, ModelError)
        else str(error)
    )


def error_for(code: str, message: str) -> OarlockError:
    """Rebuild an error that crossed a process or network boundary."""
    kinds = {kind.code: kind for kind in OarlockError.__subclasses__()}
    return kinds.get(code, OarlockError)(message)


def quote(value: object, limit: int = 80) -> str:
    """A caller's value as it goes into a message: escaped, and cut when long."""
    text = repr(value[: limit + 1] if isinstance(value, str | bytes | list) else value)
    return text if len(text) <= limit else f"{text[:limit]}..."


def suggest(wrong: str, known: Iterable[str]) -> str:
    """The end of a sentence about an unknown name: the nearest known one, or else the choices."""
    names = list(known)
    if nearest := get_close_matches(wrong[:200], names, n=1):
        return f"did you mean {nearest[0]!r}?"
    if not names:
        return "there are none."
    listed = ", ".join(map(repr, names[:20]))
    return f"expected one of {listed}{', ...' if len(names) > 20 else '.'}"


def about_input(name: str, error: InvalidInput | TooLarge) -> InvalidInput | TooLarge:
    return type(error)(f"Input {quote(name)}: {error}")
