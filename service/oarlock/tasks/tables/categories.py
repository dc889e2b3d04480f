"""A column's cells as the categories that its encoder learnt from `pandas.read_csv` of such a file."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.spec.description import Encoder
from oarlock.spec.tensors import Array

MISSING = frozenset(("", "NA", "N/A", "n/a", "NaN", "nan", "-NaN", "-nan", "NULL", "null", "None", "<NA>"))
MISSING |= {"#N/A", "#NA", "#N/A N/A", "1.#IND", "-1.#IND", "1.#QNAN", "-1.#QNAN"}
"""The cells that pandas reads as missing."""

_MISSING_IN_A_GRAPH = ("nan", "None", "<NA>")  # Exporters write `str` of the value.
_NUMBER = re.compile(r"[-+]?(?:[0-9]{1,18}\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]{1,3})?")


def _as_pandas_reads(text: str) -> float | int | bool | None:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if not _NUMBER.fullmatch(text):
        return None
    return int(text) if text.lstrip("+-").isdigit() and len(text) < 20 else float(text)


class Categories:
    def __init__(self, encoder: Encoder) -> None:
        self.refuses_others = encoder.refuses_others
        self._known = frozenset(encoder.categories)
        self.missing = next((each for each in _MISSING_IN_A_GRAPH if each in self._known), "")
        # After a space, pandas takes a cell's quotes for a part of it.
        quoted = (re.fullmatch(r' +"(.*)"', each) for each in self._known if isinstance(each, str))
        self._quoted = {found[1]: found[0] for found in quoted if found}
        # Where every cell was a number or a truth value, the encoder saw 7 for "007", and True for "TRUE".
        texts = [each for each in self._known if isinstance(each, str) and each != self.missing]
        values = list(map(_as_pandas_reads, texts))
        was_parsed = all(
            value is not None and str(value) == text for value, text in zip(values, texts, strict=True)
        )
        self._by_value = dict(zip(map(_typed, values), texts, strict=True)) if was_parsed else {}

    def of_csv_cell(self, cell: str) -> str:
        """A category as typed stays so, spaces and all."""
        if cell in self._known:
            return cell
        if (text := cell.strip()) in self._known:
            return text
        if text in self._quoted:
            return self._quoted[text]
        if text in MISSING:
            return self.missing
        return self._by_value.get(_typed(_as_pandas_reads(text)), text) if self._by_value else text

    def of_json_cell(self, cell: Any) -> Any:
        is_missing = cell is None or cell != cell or (cell == "" and "" not in self._known)
        return self.missing if is_missing else cell

    def unknown_among(self, values: Array) -> Sequence[int]:
        if values.dtype.hasobject:
            return [at for at, value in enumerate(values) if value not in self._known]
        known = np.array([each for each in self._known if not isinstance(each, str)])
        is_known = np.isin(values, known) | ((values != values) & (known != known).any())
        return np.flatnonzero(~is_known).tolist() if len(known) else []


def _typed(value: float | None) -> tuple[bool, float | None]:
    """As a key, True would be the same as 1."""
    return isinstance(value, bool), value
