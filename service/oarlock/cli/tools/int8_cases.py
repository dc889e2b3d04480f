"""A float model's golden cases, carried over to its int8 one."""

import json
from dataclasses import replace
from math import isfinite
from pathlib import Path

from oarlock.checks import golden
from oarlock.checks.result_differences import result_difference
from oarlock.cli.tools import new_folder
from oarlock.cli.tools.loading import LocalClient
from oarlock.cli.tools.verification import run_cases
from oarlock.errors import LoadError
from oarlock.repository.source import Source
from oarlock.serving.golden_items import ItemCase, read_cases
from oarlock.spec.manifest import Golden

_TOLERANCE_MARGIN = 2  # Other processors round int8 sums a little differently.


async def carry_cases(source: Source, new: LocalClient, draft: Path) -> tuple[float, list[str]]:
    """Copy them into `draft`, and return the `golden.atol` that they need there, and notes.

    The float model's answers stay the known ones where they can, so that the gate ties the new file to them.
    """
    new_folder.copy_files(source.golden_files, draft)
    cases = await run_cases(source, new)
    moved = [case.largest_difference for case in cases]
    if None in moved:
        raise LoadError("Nothing was written, because in int8 a golden case gives another shape, or NaN.")
    for each in cases:  # A tolerance that let a label change would let everything pass.
        if each.largest_difference and not new.signature.outputs[each.output or ""].dtype.startswith("float"):
            raise LoadError(
                f"Nothing was written, because in int8 golden case {each.case!r} gets another "
                f"{each.output!r}. Try --skip for the first and last layers, or leave it out of the case."
            )
    takes, rules, renewed = new.task and new.task.route and new.task.takes, source.manifest.golden, []
    for case in read_cases(draft / "golden", takes) if takes else ():
        file = draft / "golden" / f"{case.name}.json"
        distance, is_renewed = await _carry_case(case, file, new, rules)
        moved.append(distance)
        renewed += [case.name] * is_renewed
    largest = max(filter(None, moved), default=0)
    atol = max(float(f"{largest * _TOLERANCE_MARGIN:.2g}"), rules.atol)
    notes = [f"The golden answers moved by up to {largest:.3g}, so model.yaml sets golden.atol to {atol:g}."]
    if renewed:
        notes.append(
            f"These golden cases have other results in int8, and now hold those: {', '.join(renewed)}."
        )
    return atol, notes


async def _carry_case(case: ItemCase, file: Path, new: LocalClient, rules: Golden) -> tuple[float, bool]:
    """How far its numbers moved, and whether it had to take the new model's results."""
    stored = json.loads(file.read_bytes())
    has_labels = new.task is not None and new.task.route == "classify"
    if has_labels:  # Unlikely labels change places at the least rounding, so only the first is kept.
        expected = [
            each | {"labels": each["labels"][:1]} if "labels" in each else each for each in case.expected
        ]
        case = replace(case, options=replace(case.options, top_k=1), expected=expected)
        stored |= {"top_k": 1, "results": expected}
    with golden.running(case.name):
        results = await new.results(case.items, case.options)
    distance = result_difference(results, case.expected, rules).largest
    widened = rules.model_copy(update={"atol": distance})
    # A box that has moved by pixels would widen the tolerance of every score as much.
    holds = (
        isfinite(distance) and distance < 1 and not result_difference(results, case.expected, widened).problem
    )
    if has_labels and not holds:
        raise LoadError(
            f"Nothing was written, because in int8 golden case {case.name!r} gets another label. "
            "Try --skip for the first and last layers, or other inputs."
        )
    file.write_text(
        json.dumps(stored if holds else stored | {"results": results}, ensure_ascii=False), "utf-8"
    )
    return distance if holds else 0, not holds
