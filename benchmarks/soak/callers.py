"""Callers that never retry, and check every answer and the version that gave it."""

import contextlib
import http.client
import json
import threading
from time import monotonic, sleep

import numpy as np
from tests.support.server import wait_for

_PAUSE_SECONDS = 0.005  # Leaves some CPU for the loads and restarts that the faults cause.


class Caller(threading.Thread):
    """Each request goes to one of `deployments`, with `envelope` added to it."""

    def __init__(self, port, deployments, seed, envelope=None):
        super().__init__(daemon=True)
        self.deployments, self._envelope = deployments, envelope or {}
        self.right = 0
        self.wrong = []
        self.failed = []
        self.slowest = 0.0
        self.stopping = False
        self._connection = http.client.HTTPConnection("127.0.0.1", port, timeout=90)
        self._rng = np.random.default_rng(seed)

    @property
    def sent(self):
        return self.right + len(self.wrong) + len(self.failed)

    def run(self):
        while not self.stopping:
            deployment = self.deployments[self._rng.integers(len(self.deployments))]
            try:
                self._call(deployment)
            except Exception as error:
                self.failed.append(f"{deployment.name}: {error!r}")
                self._connection.close()
            sleep(_PAUSE_SECONDS)
        self._connection.close()

    def _call(self, deployment):
        x, body = deployment.request(self._rng, **self._envelope)
        started, asked = monotonic(), self._envelope.get("version")
        may_answer = deployment.may_answer[asked]
        self._connection.request("POST", "/predict", body)
        response = self._connection.getresponse()
        reply = json.loads(response.read())
        self.slowest = max(self.slowest, monotonic() - started)
        if response.status != 200:
            self.failed.append(f"{deployment.name}: {response.status} {reply}")
        elif reply["version"] not in may_answer | deployment.may_answer[asked]:
            self.wrong.append(
                f"{deployment.name} was answered by version {reply['version']}, not {may_answer}"
            )
        elif deployment.is_right(x, reply):
            self.right += 1
        else:
            self.wrong.append(f"{deployment.name} gave a wrong answer: {reply} for {body[:500]}")


@contextlib.contextmanager
def calling(callers):
    for caller in callers:
        caller.start()
    try:
        yield
    finally:
        for caller in callers:
            caller.stopping = True
        for caller in callers:
            caller.join()


def let_move_on(callers, requests=10):
    """A request is promised one retry, so the next fault waits for those that met the last."""
    goals = [(caller, caller.sent + requests) for caller in callers]
    wait_for(lambda: all(caller.sent >= goal for caller, goal in goals), "every caller to move on")
