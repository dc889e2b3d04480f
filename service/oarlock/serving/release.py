"""The checks of a new version that need the front: golden cases of items, and the version before it."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from oarlock.checks import golden
from oarlock.checks.signatures import breaking_change
from oarlock.errors import LoadError, ModelError, NotFound, OarlockError
from oarlock.repository.source import Source
from oarlock.serving import golden_items
from oarlock.serving.offload import Offload
from oarlock.serving.registry.entry import Entry
from oarlock.serving.registry.manager import Registry
from oarlock.serving.servable import Servable
from oarlock.serving.terms import Terms
from oarlock.spec.limits import NO_LIMIT
from oarlock.spec.samples import shapes_of, variants
from oarlock.spec.tensors import Outputs, Tensors
from oarlock.tasks.items import Options
from oarlock.tasks.stages import as_json

log = logging.getLogger(__name__)

OpenAside = Callable[[Source], AbstractAsyncContextManager[Servable]]
"""Loads a version for a comparison, without serving it."""


async def check_golden_items(source: Source, copy: Path, servable: Servable, offload: Offload) -> None:
    task = servable.task
    if task is None or task.route is None or task.takes is None:
        return
    matches = list(servable.report.golden)

    async def match_of(case: golden_items.ItemCase, options: Options) -> golden.Match:
        call = Terms()
        call.allow(source.manifest.max_run_ms * 10)
        with golden.running(case.name):
            pieces = await servable.answer(
                case.items, replace(options, limit=offload.tensor_limit), as_json, call
            )
        return await asyncio.to_thread(golden_items.compare, case, pieces, source.manifest.golden)

    for case in await asyncio.to_thread(golden_items.read_cases, copy / "golden", task.takes):
        match = await match_of(case, case.options)
        earlier = golden_items.options_of_format_2(case)
        if match.problem and earlier and not (retried := await match_of(case, earlier)).problem:
            servable.add_note(
                f"Golden case {case.name!r} holds an earlier release's answer, and passes only when read as "
                "that release did; record it again."
            )
            match = retried
        matches += golden.passed([match])
    servable.report = replace(servable.report, golden=tuple(matches))


async def check_against_the_last(
    entry: Entry, new: Servable, registry: Registry, open_aside: OpenAside
) -> None:
    """Raises `LoadError` for a version that is worse than the one it follows, or adds a note."""
    source, live = entry.source, _live_predecessor(entry, registry)
    older = [each for each in registry.older_versions(source) if not each.error]
    if live is None and not older:
        return
    label = f"{entry.name} version {entry.version}"
    if live and live.servable and live.servable.report.golden and not new.report.golden:
        log.warning("%s went live with no golden cases, though another of its versions has some.", label)
    suspects = [] if new.report.golden else await _not_finite(new)
    is_strict, is_untried = (
        source.manifest.release.same_signature,
        not (new.report.warmed_up or source.pipeline),
    )
    refusal = new.task and new.task.refusal
    if live and live.servable and _only_exporter_files_differ(source, live.source):
        refusal = refusal or _lost_route(live.servable, new)
    async with AsyncExitStack() as stack:
        old, number = (live.servable, live.number) if live else (None, 0)
        if live:
            stack.enter_context(live.lease())
        # After a restart no version is live, and the same release must still be refused.
        for candidate in older if suspects or is_strict or is_untried or refusal else ():
            with suppress(LoadError):
                if old is None:
                    old, number = await stack.enter_async_context(open_aside(candidate)), candidate.version
        if old is None:
            return
        if refusal and old.task and old.task.takes and (old.task.route or old.task.takes != "rows"):
            raise LoadError(
                f"It would refuse the {old.task.takes} that version {number} takes; if that is right, "
                f"set `task:` in model.yaml, to `none` for tensors only. {refusal}"
            )
        if change := breaking_change(old.signature, new.signature):
            if is_strict:
                raise LoadError(
                    f"It would break the callers of version {number} (release.same_signature): {change}"
                )
            log.warning("%s may break the callers of version %d: %s", label, number, change)
            new.add_note(f"Its signature differs from that of version {number}: {change}")
        if is_untried and old.report.warmed_up and (failure := await _failure_of(new, old.example)):
            raise LoadError(
                f"It fails on a sample that version {number} answers; if that is right, add a golden case. "
                f"{failure}"
            )
        for sample, outputs in suspects:
            if output := await _newly_not_finite(outputs, old, sample):
                raise LoadError(
                    f"Output {output!r} holds NaN or infinity for a sample on which version {number} is "
                    "finite; if that is right, add a golden case."
                )


def _only_exporter_files_differ(new: Source, old: Source) -> bool:
    return (new.model_files, new.manifest) == (old.model_files, old.manifest)


def _lost_route(old: Servable, new: Servable) -> str | None:
    """A misspelt key can make a reader pass its whole file over, which shows only in the task."""
    before, after = ((each.task.route, each.task.role) if each.task else (None, None) for each in (old, new))
    return "Its exporter's files no longer describe that task." if any(before) and before != after else None


def _live_predecessor(entry: Entry, registry: Registry) -> Entry | None:
    """In a rollback there is none: an older version is not held to what replaced it."""
    with suppress(NotFound):
        ready = [
            e for e in registry.lineup(entry.name).entries if e.phase == "ready" and e.number <= entry.number
        ]
        return max(ready, key=lambda each: each.number, default=None)
    return None


async def _not_finite(servable: Servable) -> list[tuple[Tensors, Outputs]]:
    shapes = shapes_of(servable.example)
    inputs = [spec for spec in servable.signature.inputs.values() if spec.name in shapes]
    found = []
    for sample in [servable.example, *variants(inputs, shapes)]:
        with suppress(OarlockError):
            outputs = await _probe(servable, sample)
            if not all(np.isfinite(array).all() for array in outputs.values() if array.dtype.kind == "f"):
                found.append((sample, outputs))
    return found


async def _failure_of(servable: Servable, sample: Tensors) -> ModelError | None:
    with suppress(OarlockError):
        try:
            await _probe(servable, sample)
        except ModelError as error:
            return error
    return None


async def _probe(servable: Servable, sample: Tensors) -> Outputs:
    return await servable.run(servable.signature.bind(sample, NO_LIMIT), Terms())


async def _newly_not_finite(new: Outputs, predecessor: Servable, sample: Tensors) -> str | None:
    try:
        old = await _probe(predecessor, sample)
    except OarlockError:
        return None
    for name, array in new.items():
        # An output that was renamed is compared with all of the old ones.
        before = [each for each in ([old[name]] if name in old else old.values()) if each.dtype.kind == "f"]
        if array.dtype.kind != "f" or np.isfinite(array).all():
            continue
        if len(before) == 1 and before[0].shape == array.shape:
            if (np.isfinite(before[0]) & ~np.isfinite(array)).any():
                return name
        elif all(np.isfinite(each).all() for each in before):
            return name
    return None
