"""What the soak does to a model while it is being called. Each fault returns once the model has recovered."""

import os
import shutil
import signal

from tests.support.server import wait_for

from benchmarks.soak.models import VARIANTS


class Deployment:
    def __init__(self, folder, model):
        self.name, self.model = folder.name, model
        self.variants = {}
        """For each version, the weights that may answer under its number."""
        self._folder = folder
        self._live = self._newest = 1
        self._write(1, 0)

    def kill(self, server):
        self._signal(server, signal.SIGKILL)

    def freeze(self, server):
        self._signal(server, signal.SIGSTOP)

    def upgrade(self, server):
        self._live = self._write(self._newest + 1, self._other_variant())
        self._wait_for(server, [(self._live, "ready")])

    def change_in_place(self, server):
        worker = self._worker(server)
        self._write(self._live, self._other_variant())
        wait_for(lambda: self._worker(server) not in (None, worker), f"{self.name} to be replaced")
        self._wait_for(server, [(self._live, "ready")])

    def publish_wrong_weights(self, server):
        self._newest += 1
        folder = self._folder / str(self._newest)
        self.model.write(folder, 0, golden_variant=1)
        self._wait_for(server, [(self._live, "ready"), (self._newest, "failed")])
        if "Golden case" not in (error := server.models(self.name)[-1]["error"]):
            raise AssertionError(f"{self.name} failed, but not at the golden gate: {error}")
        shutil.rmtree(folder)
        self._wait_for(server, [(self._live, "ready")])

    def roll_back(self, server):
        shutil.rmtree(self._folder / str(self._live))
        self._live = max(int(folder.name) for folder in self._folder.iterdir())
        self._wait_for(server, [(self._live, "ready")])

    def _write(self, version, variant):
        self.variants[str(version)] = (variant, *self.variants.get(str(version), ())[:1])
        self._newest = max(self._newest, version)
        self.model.write(self._folder / str(version), variant, golden_variant=variant)
        return version

    def _other_variant(self):
        return (self.variants[str(self._live)][0] + 1) % VARIANTS

    def _signal(self, server, number):
        worker = self._worker(server)
        os.kill(worker, number)
        wait_for(lambda: self._worker(server) not in (None, worker), f"a new worker for {self.name}")

    def _worker(self, server):
        return next((w["pid"] for w in server.model(self.name)["workers"] if w["state"] == "ready"), None)

    def _wait_for(self, server, expected):
        def listed():
            return [(int(entry["version"]), entry["state"]) for entry in server.models(self.name)]

        wait_for(lambda: listed() == expected, f"{self.name} to be {expected}")


FAULTS = {
    "workers killed": Deployment.kill,
    "upgrades": Deployment.upgrade,
    "workers frozen": Deployment.freeze,
    "changes in place": Deployment.change_in_place,
    "wrong weights published": Deployment.publish_wrong_weights,
    "rollbacks": Deployment.roll_back,
}
