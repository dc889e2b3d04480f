"""Callers that never retry, and check every answer."""

import http.client
import json
import threading
from time import monotonic

import numpy as np


class Caller(threading.Thread):
    def __init__(self, port, deployment, seed):
        super().__init__(daemon=True)
        self.deployment = deployment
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
            try:
                self._call()
            except Exception as error:
                self.failed.append(f"{self.deployment.name}: {error!r}")
                self._connection.close()
        self._connection.close()

    def _call(self):
        name, model = self.deployment.name, self.deployment.model
        x, tensor = model.request(self._rng)
        started = monotonic()
        self._connection.request("POST", "/predict", json.dumps({"model": name, "input": tensor}).encode())
        response = self._connection.getresponse()
        reply = json.loads(response.read())
        self.slowest = max(self.slowest, monotonic() - started)
        if response.status != 200:
            self.failed.append(f"{name}: {response.status} {reply}")
            return
        [output] = reply["outputs"].values()
        y = np.array(output["data"])
        allowed = (model.answer(x, variant) for variant in self.deployment.variants.get(reply["version"], ()))
        if any(y.shape == answer.shape and np.allclose(y, answer, 1e-4, 1e-4) for answer in allowed):
            self.right += 1
        else:
            self.wrong.append(f"{name} version {reply['version']} gave a wrong answer for {tensor}")
