"""A loopback proxy that serves a server under a path prefix, which it strips."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx

PREFIX = "/team/ml"
_OWN_HEADERS = ("connection", "content-length", "host", "transfer-encoding")


class PrefixProxy(ThreadingHTTPServer):
    """`canned` maps a path to the status and body to answer with, for states too brief to catch."""

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}{PREFIX}"
        self.upstream = httpx.Client(base_url=upstream, trust_env=False, timeout=60)
        self.canned = {}

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
        self.upstream.close()


class _Handler(BaseHTTPRequestHandler):
    def forward(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        path = self.path.removeprefix(PREFIX) or "/"
        if not self.path.startswith(PREFIX):
            reply = httpx.Response(404)
        elif path in self.server.canned:
            status, content = self.server.canned[path]
            reply = httpx.Response(status, content=content)
        else:
            headers = [(name, value.encode("latin-1")) for name, value in _end_to_end(self.headers)]
            reply = self.server.upstream.request(self.command, path, content=body, headers=headers)
        self.send_response(reply.status_code)
        for name, value in [*_end_to_end(reply.headers), ("content-length", len(reply.content))]:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(reply.content)

    do_GET = do_POST = forward  # noqa: N815

    def log_message(self, *_):
        pass


def _end_to_end(headers):
    return [(name, value) for name, value in headers.items() if name.lower() not in _OWN_HEADERS]
