"""Single calls and timed load, to 127.0.0.1 only. Any refused request or wrong answer raises."""

import contextlib
import http.client
import json
import re
import statistics
import subprocess
from pathlib import Path

import grpc

from benchmarks.failure import BenchmarkError
from benchmarks.models import check_answer

HOST = "127.0.0.1"
PATIENCE_SECONDS = 30


def _output(command, seconds):
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=seconds + PATIENCE_SECONDS)
    except subprocess.TimeoutExpired:
        raise BenchmarkError(f"{command[0]} did not finish: the server has stalled") from None
    if done.returncode:
        raise BenchmarkError(f"{command[0]} failed: {done.stdout}{done.stderr}")
    return done.stdout


def _header_options(request):
    return [part for name, value in request.headers.items() for part in ("-H", f"{name}: {value}")]


def _accepted(status, body):
    if status != 200:
        raise BenchmarkError(f"a reply had status {status}: {body[:300].decode(errors='replace')}")
    return body


class HttpClient:
    tool, package = "wrk", "wrk"

    def __init__(self, port, scratch):
        self.port, self.scratch = port, scratch

    def call(self, request):
        # http.client adds almost nothing to a timed call.
        connection = http.client.HTTPConnection(HOST, self.port, timeout=PATIENCE_SECONDS)
        with contextlib.closing(connection):
            try:
                method = "POST" if request.body else "GET"
                connection.request(method, request.path, request.body or None, request.headers)
                reply = connection.getresponse()
                return _accepted(reply.status, reply.read())
            except (OSError, http.client.HTTPException) as error:
                raise BenchmarkError(f"no reply: {error!r}") from None

    def load(self, request, expected, connections, seconds):
        body, replies = self.scratch / "body", self.scratch / "replies"
        body.write_bytes(request.body)
        command = [self.tool, "-t1", f"-c{connections}", f"-d{seconds}s", f"--timeout={PATIENCE_SECONDS}s"]
        command += [*_header_options(request), "-s", Path(__file__).with_name("post.lua")]
        output = _output([*command, f"http://{HOST}:{self.port}{request.path}", "--", body, replies], seconds)
        summary = json.loads(output.splitlines()[-1])
        if summary["socket_errors"] or not summary["replies"]:
            raise BenchmarkError(f"{summary['socket_errors']} socket errors, {summary['replies']} replies")
        with replies.open("rb") as file:
            while line := file.readline():
                status, length = map(int, line.split())
                check_answer(request.read_answer(_accepted(status, file.read(length))), expected)
        # wrk leaves requests behind. This one waits its turn after them, so the next run starts in quiet.
        self.call(request)
        return {
            "replies": summary["replies"],
            "rate": summary["replies"] / summary["microseconds"] * 1e6,
            "p50_ms": summary["p50_microseconds"] / 1e3,
        }


class GrpcClient:
    tool, package = "h2load", "nghttp2-client"

    def __init__(self, port, scratch):
        self.address, self.scratch = f"{HOST}:{port}", scratch
        self.last_rate = 0

    def call(self, request):
        try:
            with grpc.insecure_channel(self.address, [("grpc.enable_http_proxy", 0)]) as channel:
                return channel.unary_unary(request.path)(request.body, PATIENCE_SECONDS, wait_for_ready=True)
        except grpc.RpcError as error:
            raise BenchmarkError(f"a call ended with {error.code().name}: {error.details()}") from None

    def load(self, request, expected, connections, seconds):
        """Sends a number of calls that should take `seconds`, going by the rate of the previous run.

        h2load does not read gRPC's status. A failed call has no message, though, so with a fixed number
        of calls the bytes received show exactly whether all succeeded.
        """
        reply = self.call(request)
        check_answer(request.read_answer(reply), expected)
        calls = max(32 * connections, round(self.last_rate * seconds))
        body, log = self.scratch / "body", self.scratch / "calls"
        body.write_bytes(_grpc_frame(request.body))
        log.unlink(missing_ok=True)  # h2load appends.
        command = [self.tool, f"-n{calls}", f"-c{connections}", "-m1", "-d", body, f"--log-file={log}"]
        output = _output(
            [*command, *_header_options(request), f"http://{self.address}{request.path}"], seconds
        )
        received, due = int(re.search(r"\((\d+)\) data", output)[1]), calls * len(_grpc_frame(reply))
        if received != due:
            raise BenchmarkError(f"calls failed: {received} bytes of messages came back, not {due}")
        self.last_rate = float(re.search(r"([\d.]+) req/s", output)[1])
        microseconds = [int(line.split()[2]) for line in log.read_text().splitlines()]
        return {"replies": calls, "rate": self.last_rate, "p50_ms": statistics.median(microseconds) / 1e3}


def _grpc_frame(message):
    return b"\0" + len(message).to_bytes(4, "big") + message


def client_kind(workload):
    return GrpcClient if workload.encoding == "grpc" else HttpClient
