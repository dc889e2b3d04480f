"""Other programs beside the server, and steady traffic."""

import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count

import httpx

from support.server import wait_for


def unused_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def serving(command, ready_url, **popen):
    """Runs `command`, entering once `ready_url` answers 200."""

    def is_ready():
        assert process.poll() is None, f"{command[0]} exited"
        try:
            return httpx.get(ready_url, trust_env=False, verify=False).status_code == 200
        except httpx.TransportError:
            return False

    with subprocess.Popen(command, **popen) as process:
        try:
            wait_for(is_ready, ready_url)
            yield process
        finally:
            process.terminate()


@contextmanager
def traffic(url, clients, **headers):
    """Sends distinct rows to the model `double` until the block ends, then fails if any went wrong."""
    stop, numbers = threading.Event(), count()

    def send():
        # A connection for each request, since nginx closes idle ones when it reloads.
        with httpx.Client(
            base_url=url, headers={"Connection": "close", **headers}, timeout=60, trust_env=False
        ) as http:
            while not stop.wait(0.002):
                number = next(numbers)
                reply = http.post("/predict", json={"model": "double", "input": [[number, 1, 2]]})
                assert reply.status_code == 200, reply.text
                assert reply.json()["outputs"]["y"]["data"] == [[2 * number, 2, 4]]

    with ThreadPoolExecutor(clients) as pool:
        senders = [pool.submit(send) for _ in range(clients)]
        try:
            yield
        finally:
            stop.set()
            for sender in senders:
                sender.result()
