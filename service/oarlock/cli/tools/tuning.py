"""The contests of `oarlock tune` and `oarlock serve --tune`, one model after another."""

import logging
from dataclasses import replace

from oarlock.cli.tools.loading import load_all
from oarlock.cli.tools.progress import Progress
from oarlock.cli.tools.selection import Selection, select
from oarlock.errors import OarlockError
from oarlock.repository.scan import ModelFolder
from oarlock.repository.source import Source
from oarlock.serving.registry.routing import Routing
from oarlock.serving.tuning.rules import ruled_out_by
from oarlock.serving.tuning.tuner import Outcome, Tuner
from oarlock.settings import Settings

log = logging.getLogger(__name__)


async def tune_models(selection: Selection, progress: Progress) -> list[tuple[Source, Outcome]]:
    outcomes = []
    async with load_all(selection, progress, is_tuned=True) as loaded:
        for source, model in progress.through("Measuring", loaded):
            if isinstance(model, str):
                outcomes.append((source, Outcome(problem=f"It cannot be loaded. {model}")))
            else:
                outcomes.append((source, await model.tune()))
    return outcomes


async def tune_before_serving(settings: Settings) -> None:
    """Tune each model. A failure does not stop the start, and the server reports it."""
    tuner = Tuner(settings)

    async def needs_it(found: ModelFolder) -> bool:
        listed, sources = found.manifest.versions, found.sources
        numbers = sources if listed == "all" else [max(sources)] if isinstance(listed, str) else listed
        for number in {*numbers, *Routing.of(found.manifest).versions} & sources.keys():
            source = sources[number]
            if source.files and not ruled_out_by(source.manifest) and not await tuner.cached(source):
                return True
        return False

    try:
        selection = select(settings)
        for name, found in selection.models.items():
            if not await needs_it(found):
                continue
            # One model at a time, so that a repository larger than the memory can be tuned too.
            alone = replace(selection, models={name: found}, steps={})
            for source, outcome in await tune_models(alone, Progress(is_quiet=True)):
                if told := outcome.problem or (outcome.plan and outcome.plan.note):
                    log.info("Tuned %s version %d. %s", name, source.version, told)
    except OarlockError as error:
        log.warning("The models are not tuned. %s", error)
