"""Whether a request that one version took, and what its caller read, still work with the next."""

from oarlock.spec.description import Shape
from oarlock.spec.shapes import fits
from oarlock.spec.signature import Signature


def breaking_change(old: Signature, new: Signature) -> str | None:
    """The first breaking change, as the end of a sentence. A wider input or a new output is not one."""
    for name, was in (old.inputs | old.optional).items():
        if (now := (new.inputs | new.optional).get(name)) is None:
            return f"input {name!r} is gone, and the inputs are now {list(new.inputs)}."
        if now.dtype != was.dtype:
            return f"input {name!r} is now {now.dtype}, not {was.dtype}."
        if not _covers(now.shape, was.shape):
            return f"input {name!r} now has shape {_shown(now.shape)}, not {_shown(was.shape)}."
    for name in new.inputs:
        if name not in old.inputs:
            return f"input {name!r} is now required."
    for name, before in old.outputs.items():
        if (after := new.outputs.get(name)) is None:
            return f"output {name!r} is gone, and the outputs are now {list(new.outputs)}."
        if after.dtype != before.dtype:
            return f"output {name!r} is now {after.dtype}, not {before.dtype}."
        if not (_covers(after.shape, before.shape) or _covers(before.shape, after.shape)):
            return f"output {name!r} now has shape {_shown(after.shape)}, not {_shown(before.shape)}."
    return None


def _covers(wide: Shape | None, narrow: Shape | None) -> bool:
    return wide is None or (narrow is not None and fits(narrow, wide))


def _shown(shape: Shape | None) -> str:
    return "of any rank" if shape is None else str(list(shape))
