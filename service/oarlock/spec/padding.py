"""Token sequences of different lengths in one run: padded on the right, masked, and cut back afterwards."""

from collections.abc import Hashable, Mapping

import numpy as np

from oarlock.spec.description import Padding, Shape
from oarlock.spec.tensors import Coo, Outputs, Tensor, Tensors


def find_mask(shapes: Mapping[str, Shape | None]) -> str | None:
    """The input that says which tokens count. A model with two has two lengths, and is not padded."""
    masks = [name for name, shape in shapes.items() if "mask" in name.lower() and shape == (-1, -1)]
    return masks[0] if len(masks) == 1 else None


def padded_length(tensors: Tensors, padding: Padding) -> int | None:
    """The request's number of tokens, or None if it is not of the kind that the trial at load has covered."""
    mask = tensors[padding.mask]
    if not isinstance(mask, np.ndarray) or not mask.size:
        return None
    for name, tensor in tensors.items():
        if isinstance(tensor, Coo) or (name in padding.inputs and tensor.shape[1:2] != mask.shape[1:]):
            return None
    # Where a token may attend to nothing, attention spreads over every position, padding included.
    if not mask[:, 0].all() or not ((mask == 0) | (mask == 1)).all():
        return None
    return int(mask.shape[1])


def padded_key(tensors: Tensors, padding: Padding) -> Hashable:
    """Equal for requests that can be merged once they are padded, and unlike any `merge_key`."""
    return "padded", *(tensor.shape[2 if name in padding.inputs else 1 :] for name, tensor in tensors.items())


def pad(tensors: Tensors, padding: Padding, length: int) -> Tensors:
    """For a request whose `padded_length` is at most `length`."""
    padded: dict[str, Tensor] = dict(tensors)
    for name, array in tensors.items():
        if name in padding.inputs and isinstance(array, np.ndarray) and array.shape[1] != length:
            padded[name] = longer = np.zeros((len(array), length, *array.shape[2:]), array.dtype)
            longer[:, : array.shape[1]] = array
    return padded


def has_length(outputs: Outputs, padding: Padding, length: int) -> bool:
    """Whether each axis that `cut` would shorten has a position for each token."""
    found = (outputs[name].shape[axis : axis + 1] for name, axes in padding.outputs.items() for axis in axes)
    return all(size == (length,) for size in found)


def cut(outputs: Outputs, padding: Padding, length: int) -> Outputs:
    """A request's share of a padded run, as it is for the request's own `length`."""
    own = dict(outputs)
    for name, axes in padding.outputs.items():
        part = tuple(slice(length if axis in axes else None) for axis in range(outputs[name].ndim))
        own[name] = np.ascontiguousarray(outputs[name][part])
    return own
