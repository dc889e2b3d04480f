"""Timed load from wrk: distinct bodies, a new id for every request, and every answer checked afterwards."""

import shutil
import subprocess
import uuid
from pathlib import Path

import numpy as np

from benchmarks.clients import HOST, PATIENCE_SECONDS, accepted
from benchmarks.failure import BenchmarkError
from benchmarks.models import TOLERANCE, check_answer
from benchmarks.wire import ID_MARK, read_reply

_COUNTER_DIGITS = 12  # As in post.lua.


class Load:
    """Each connection sends the next of `requests` as soon as it has its reply."""

    def __init__(self, client, requests, answers, connections, tolerance=TOLERANCE):
        if not shutil.which("wrk"):
            raise BenchmarkError("the load generator is missing: install the wrk package")
        self._port, self._connections = client.port, connections
        self._answers, self._tolerance = answers, tolerance
        self._requests = client.scratch / uuid.uuid4().hex
        self._record = self._requests.with_suffix(".record")
        with self._requests.open("wb") as file:
            for request in requests:
                head, tail = self._on_the_wire(request).split(ID_MARK.encode(), 1)
                file.write(b"%d %d\n%b%b" % (len(head), len(tail), head, tail))

    def _on_the_wire(self, request):
        headers = {"Host": f"{HOST}:{self._port}", **request.headers, "Content-Length": len(request.body)}
        lines = [f"POST {request.path} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items())]
        return "\r\n".join([*lines, "", ""]).encode() + request.body

    def __call__(self, seconds):
        self.send(seconds)
        return self.figures()

    def send(self, seconds):
        """Sends for `seconds`, and then waits for the replies that are still due."""
        self._prefix = str(uuid.uuid4())[:-_COUNTER_DIGITS]
        limit = f"{round(seconds + PATIENCE_SECONDS)}s"
        command = ["wrk", "-t1", f"-c{self._connections}", f"-d{limit}", f"--timeout={limit}"]
        command += ["-s", Path(__file__).with_name("post.lua"), f"http://{HOST}:{self._port}"]
        command += ["--", self._requests, self._record, str(seconds), self._prefix]
        done = subprocess.run(command, capture_output=True, text=True)
        # The script ends wrk with the last reply, before wrk can sum up.
        if done.returncode or "Requests/sec" in done.stdout:
            raise BenchmarkError(f"requests went unanswered:\n{done.stdout}{done.stderr}")

    def figures(self):
        """Of the last `send`."""
        sent, answered, difference = [], {}, 0.0
        with self._record.open("rb") as record:
            while line := record.readline():
                kind, *numbers = line.split()
                if kind == b"sent":
                    sent.append(int(numbers[0]))
                    continue
                moment, status, json_bytes, length = map(int, numbers)
                reply_id, answer = read_reply(accepted(status, record.read(length)), json_bytes)
                if not reply_id.startswith(self._prefix):
                    raise BenchmarkError(f"a reply has the id {reply_id!r}, which no request had")
                number = int(reply_id[-_COUNTER_DIGITS:])
                expected = self._answers[number % len(self._answers)]
                difference = max(difference, check_answer(answer, expected, self._tolerance))
                answered[number] = moment
        self._record.unlink()
        if len(answered) != len(sent):
            raise BenchmarkError(f"{len(sent)} requests got replies under {len(answered)} ids")
        p50, p99 = np.percentile([moment - sent[number] for number, moment in answered.items()], [50, 99])
        return {
            "rate": len(sent) / (max(answered.values()) - sent[0]) * 1e6,
            "p50_ms": float(p50) / 1e3,
            "p99_ms": float(p99) / 1e3,
            "replies": len(sent),
            "difference": difference,
        }
