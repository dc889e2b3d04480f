"""A model's folder, and the faults done to it. Each fault returns once the model has recovered."""

import contextlib
import json
import os
import shutil
import signal
from time import sleep

import numpy as np
from tests.support.server import wait_for

from benchmarks.soak.models import VARIANTS


class Deployment:
    def __init__(self, folder, model, manifest=""):
        self.name, self.model = folder.name, model
        self.variants = {}
        """For each version, the weights that may answer under its number."""
        self.may_answer = {None: {"1"}}
        """The versions that may answer now, by what a request asks for."""
        self.folder = folder
        self._live = self._newest = 1
        self._write(1, 0)
        (folder / "model.yaml").write_text(manifest)

    def request(self, rng, **envelope):
        """What the model is given, and the body that says so."""
        x, sent = self.model.request(rng)
        key = "inputs" if isinstance(sent, dict) and "x" in sent else "input"
        return x, json.dumps({"model": self.name, key: sent, **envelope}).encode()

    def is_right(self, x, reply, variants=None):
        [output] = reply["outputs"].values()
        y = np.array(output["data"])
        allowed = (self.model.answer(x, each) for each in variants or self.variants.get(reply["version"], ()))
        return any(y.shape == answer.shape and np.allclose(y, answer, 1e-4, 1e-4) for answer in allowed)

    @contextlib.contextmanager
    def changing_to(self, *versions, **aliases):
        """Within the block the old versions may answer too, and after it only these."""
        new = {None: set(map(str, versions))} | {alias: {str(number)} for alias, number in aliases.items()}
        self.may_answer = {asked: each | self.may_answer.get(asked, set()) for asked, each in new.items()}
        yield
        self.may_answer = new

    def add_version(self):
        self._live = self._write(self._newest + 1, self._other_variant())

    def kill(self, server):
        self._signal(server, signal.SIGKILL)

    def freeze(self, server):
        self._signal(server, signal.SIGSTOP)

    def delete_the_cache(self, server):
        shutil.rmtree(server.cache)
        self.kill(server)

    def upgrade(self, server):
        with self.changing_to(self._newest + 1):
            self.add_version()
            self._wait_for(server, [(self._live, "ready")])

    def change_in_place(self, server):
        self._write(self._live, variant := self._other_variant())
        x, body = self.request(np.random.default_rng(0))

        def has_changed():
            return self.is_right(x, server.http.post("/predict", content=body).json(), [variant])

        wait_for(has_changed, f"{self.name} to be replaced")
        self._wait_for(server, [(self._live, "ready")])

    def publish_wrong_weights(self, server):
        self._publish_bad(server, lambda folder: self.model.write(folder, 0, golden_variant=1), "Golden case")

    def publish_nan(self, server):
        self._publish_bad(server, self.model.write_with_nan, "NaN")

    def _publish_bad(self, server, write, cause):
        self._newest += 1
        write(staging := self.folder / ".staging")
        sleep(0.02)  # File times move in ticks, and the rename must fall in a later one than the writes.
        folder = staging.rename(self.folder / str(self._newest))
        self._wait_for(server, [(self._live, "ready"), (self._newest, "failed")])
        if cause not in (error := server.models(self.name)[-1]["error"]):
            raise AssertionError(f"{self.name} failed, but not for {cause!r}: {error}")
        shutil.rmtree(folder)
        self._wait_for(server, [(self._live, "ready")])

    def roll_back(self, server):
        gone = self._live
        self._live = max({int(folder.name) for folder in self.folder.iterdir() if folder.is_dir()} - {gone})
        with self.changing_to(self._live):
            shutil.rmtree(self.folder / str(gone))
            self._wait_for(server, [(self._live, "ready")])

    def publish_files_late(self, server, meanwhile):
        """A version's graph comes first, then its golden case, and last another one, which it fails."""
        live, variant, self._newest = self._live, self._other_variant(), self._newest + 1
        self.variants[str(self._newest)] = (variant,)
        folder = self.folder / str(self._newest)
        self.model.write_model(folder, variant)
        wait_for(lambda: "waits for golden" in str(server.models(self.name)[-1]["notes"]), "the wait")
        meanwhile()
        with self.changing_to(self._newest):
            self.model.write_golden(folder / "golden/case.npz", variant)
            self._wait_for(server, [(self._newest, "ready")])
        meanwhile()
        with self.changing_to(live):
            self.model.write_golden(folder / "golden/late.npz", (variant + 1) % VARIANTS)
            self._wait_for(server, [(live, "ready"), (self._newest, "failed")])
        meanwhile()
        shutil.rmtree(folder)
        self._wait_for(server, [(live, "ready")])

    def _write(self, version, variant):
        self.variants[str(version)] = (variant, *self.variants.get(str(version), ())[:1])
        self._newest = max(self._newest, version)
        self.model.write(self.folder / str(version), variant, golden_variant=variant)
        return version

    def _other_variant(self):
        return (self.variants[str(self._live)][0] + 1) % VARIANTS

    def _signal(self, server, number):
        worker = wait_for(lambda: self._worker(server), f"a worker for {self.name}")
        os.kill(worker, number)
        wait_for(lambda: self._worker(server) not in (None, worker), f"a new worker for {self.name}")

    def _worker(self, server):
        return next((w["pid"] for w in server.model(self.name)["workers"] if w["state"] == "ready"), None)

    def _wait_for(self, server, expected):
        def listed():
            return [(int(entry["version"]), entry["state"]) for entry in server.models(self.name)]

        wait_for(lambda: listed() == expected, f"{self.name} to be {expected}")
