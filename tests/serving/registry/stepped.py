"""The registry on real folders, with each scan stepped by hand and no workers.

A model file here is a word: the version that was loaded from it. `broken` does not load, and a golden case
passes if it holds the same word.
"""

import asyncio
from contextlib import asynccontextmanager, contextmanager
from types import SimpleNamespace

from oarlock.errors import CheckFailed, LoadError
from oarlock.repository.scan import Scanner
from oarlock.serving.metrics import Metrics
from oarlock.serving.registry.manager import Registry


def write(folder, word, name="model.onnx"):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(word)


class Stepped:
    def __init__(self, path, run, on_demand=False):
        self.loads = []
        self.run = run
        self.registry = Registry(Scanner(path), self._open, Metrics(), on_demand)

    @asynccontextmanager
    async def _open(self, entry):
        self.loads.append(word := entry.source.files.graph.read_text())
        if word == "broken" or entry.source.manifest.columns == ("broken",):
            raise LoadError("It is broken.")
        if any(case.path.read_text() != word for case in entry.source.golden_files):
            raise CheckFailed("It fails a golden case.")
        report = SimpleNamespace(description=SimpleNamespace(notes=()), golden=())
        yield SimpleNamespace(word=word, report=report, trouble=lambda: None)

    def scan(self, times=1):
        """What is listed afterwards."""
        for _ in range(times):
            self.run(self.registry.rescan())
            self.run(self.registry.until(self._is_still))
        return [
            f"{entry.name}/{entry.version} {entry.servable.word if entry.servable else entry.state}"
            for entry in self.registry.entries()
        ]

    def _is_still(self):
        return all(
            entry.wait or entry.phase not in ("loading", "draining") for entry in self.registry.entries()
        )


@contextmanager
def watching(path, on_demand=False):
    with asyncio.Runner() as runner:
        stepped = Stepped(path, runner.run, on_demand)
        try:
            stepped.scan()
            yield stepped
        finally:
            runner.run(stepped.registry.close())
