"""Reading order, on pages that may be skewed, sideways or upside down."""

from collections.abc import Sequence

import numpy as np

from oarlock.spec.tensors import Array


def reading_order(regions: Sequence[Array], angles: Sequence[float]) -> list[int]:
    """Row by row, and along each row. `angles` say which way each region's text runs."""
    if not regions:
        return []
    corners = np.array(regions, float)
    angle = _page_angle(corners, np.array(angles))
    along, down = corners @ [np.cos(angle), np.sin(angle)], corners @ [-np.sin(angle), np.cos(angle)]
    middle, start = down.mean(axis=1), along.min(axis=1)
    ends = np.sort(down, axis=1)
    height = (ends[:, 2:] - ends[:, :2]).mean(axis=1)

    rows: list[list[int]] = []
    for index in np.argsort(middle, kind="stable").tolist():
        # By the smaller of the two, so that a large heading or logo does not join the rows beside it.
        if rows and middle[index] - middle[last := rows[-1][-1]] < min(height[index], height[last]) / 2:
            rows[-1].append(index)
        else:
            rows.append([index])
    return [index for row in rows for index in sorted(row, key=start.__getitem__)]


def _page_angle(corners: Array, angles: Array) -> float:
    """The median direction. Long lines count for most, since a short one says little about its angle."""
    sides = np.linalg.norm(corners[:, :2] - corners[:, 1:3], axis=2)
    weights = sides.max(axis=1) ** 2
    differences = np.abs(np.angle(np.exp(1j * (angles[:, np.newaxis] - angles))))
    return float(angles[np.argmin(differences @ weights)])
