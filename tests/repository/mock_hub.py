"""The two routes of the Hugging Face hub that a download uses, on loopback."""

import json
import re
import threading
from hashlib import sha1
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

TOKEN = "hf_for_the_mock"


class MockHub(ThreadingHTTPServer):
    """It serves `root/OWNER/REPO/REVISION/`. Repositories of the owner `private` need the token."""

    def __init__(self, root):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.root, self.downloaded = root, []
        self.refusals = {}
        """By a part of the path, how many more requests get a 429."""
        self.url = f"http://127.0.0.1:{self.server_port}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        route = re.fullmatch(
            r"(?:/api/models)?/([^/]+/[^/]+)/(?:revision|resolve)/([^/]+)/?(.*)", self.path.partition("?")[0]
        )
        if route is None:
            return self._reply(404)
        for part, left in self.server.refusals.items():
            if left and part in self.path:
                self.server.refusals[part] -= 1
                return self._reply(429, {"Retry-After": "0"})
        repository, revision, file = route[1], route[2], unquote(route[3])
        folder = self.server.root / repository / revision
        is_hidden = repository.startswith("private/") and self.headers["Authorization"] != f"Bearer {TOKEN}"
        if is_hidden or not folder.parent.exists():
            return self._reply(401, {"X-Error-Code": "RepoNotFound"})
        if not folder.exists():
            return self._reply(404, {"X-Error-Code": "RevisionNotFound"})
        commit = sha1(bytes(folder)).hexdigest()
        if not file:
            files = [{"rfilename": str(p.relative_to(folder))} for p in folder.rglob("*") if p.is_file()]
            return self._reply(
                200, body=json.dumps({"id": repository, "sha": commit, "siblings": files}).encode()
            )
        if self.command == "GET":
            self.server.downloaded.append(f"{repository}/{file}")
        body = (folder / file).read_bytes()
        return self._reply(200, {"X-Repo-Commit": commit, "ETag": f'"{sha1(body).hexdigest()}"'}, body)

    do_HEAD = do_GET  # noqa: N815

    def _reply(self, status, headers=None, body=b""):
        self.send_response(status)
        for name, value in {**(headers or {}), "Content-Length": str(len(body))}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    def log_message(self, *_):
        pass
