"""An embedding as OpenAI writes it. Task workers import this, so it knows nothing of HTTP."""

from binascii import b2a_base64
from collections.abc import Sequence

import numpy as np

from oarlock.codecs.json_writer import write_json
from oarlock.errors import InvalidInput
from oarlock.spec.tensors import Array
from oarlock.tasks import heads
from oarlock.tasks.items import Result


def write_vector(as_base64: bool, dimensions: int | None, results: Sequence[Result]) -> tuple[bytes, int]:
    """An entry of `data` without its opening brace and its index, and the number of tokens."""
    [result] = results
    # OpenAI promises unit vectors, so its users take dot products for cosines.
    vector = shortened(result, dimensions, to_unit_length=True)
    embedding = b2a_base64(vector.tobytes(), newline=False).decode() if as_base64 else vector
    entry: dict[str, object] = {"object": "embedding", "embedding": embedding}
    if result.get("truncated"):
        entry["truncated"] = True
    return write_json(entry)[1:], result["tokens"]


def shortened(result: Result, dimensions: int | None, to_unit_length: bool) -> Array:
    vector = np.asarray(result["embedding"], "<f4")
    if dimensions is not None and dimensions > len(vector):
        raise InvalidInput(f"`dimensions` is {dimensions}, but the model gives only {len(vector)}.")
    vector = vector[:dimensions]
    return heads.to_unit_length(vector) if to_unit_length else vector
