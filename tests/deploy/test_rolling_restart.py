import signal
from contextlib import ExitStack, contextmanager

import pytest

from deploy.running import serving, traffic, unused_port
from deploy.shipped import DEPLOY
from support.programs import require
from support.server import Server, wait_for

pytestmark = pytest.mark.system

MAIN_CONFIG = """
daemon off;
pid nginx.pid;
events {}
http {
    access_log off;
    client_body_temp_path body;
    proxy_temp_path proxy;
    fastcgi_temp_path fastcgi;
    scgi_temp_path scgi;
    uwsgi_temp_path uwsgi;
    include oarlock.conf;
}
"""
RETRIES = "proxy_next_upstream error http_503 non_idempotent;"


class Proxy:
    """nginx on the shipped configuration, with its ports replaced."""

    def __init__(self, folder, replica_ports, retries):
        self._folder, port = folder, unused_port()
        self.url = f"http://127.0.0.1:{port}"
        self._config = (DEPLOY / "nginx/oarlock.conf").read_text()
        changes = {
            ":8000;": f":{port};",
            ":8010 ": f":{replica_ports[0]} ",
            ":8020 ": f":{replica_ports[1]} ",
        }
        if not retries:
            changes[RETRIES] = "proxy_next_upstream off;"
        for old, new in changes.items():
            assert old in self._config
            self._config = self._config.replace(old, new)

    @contextmanager
    def running(self):
        (self._folder / "nginx.conf").write_text(MAIN_CONFIG)
        (self._folder / "oarlock.conf").write_text(self._config)
        command = [require("nginx"), "-p", self._folder, "-c", "nginx.conf", "-e", "stderr"]
        with serving(command, f"{self.url}/readyz") as self._process:
            yield self

    @contextmanager
    def without(self, port):
        self._reload(self._config.replace(f":{port} ", f":{port} down "))
        yield
        self._reload(self._config)

    def _reload(self, config):
        staged = self._folder / "staged"
        staged.write_text(config)
        staged.replace(self._folder / "oarlock.conf")
        self._process.send_signal(signal.SIGHUP)


def wait_until_busy(replica):
    wait_for(lambda: replica.metric("oarlock_requests_total", outcome="ok") >= 25, "traffic to arrive", 30)


@pytest.fixture
def start_replica(doubling_repository):
    require("nginx")
    with ExitStack() as stack:
        yield lambda *flags: stack.enter_context(Server(doubling_repository, *flags))


def test_no_request_fails_behind_the_shipped_configuration(start_replica, tmp_path):
    replicas = [start_replica(), start_replica()]
    proxy = Proxy(tmp_path, [replica.port for replica in replicas], retries=True)

    with proxy.running(), traffic(proxy.url, clients=4):
        for replica in replicas:
            wait_until_busy(replica)
            assert replica.stop() == 0
            wait_until_busy(start_replica("--port", replica.port))


def test_no_request_fails_when_routing_follows_readiness_and_never_retries(start_replica, tmp_path):
    """As on Kubernetes: a replica gets requests after SIGTERM, until the proxy has caught up."""
    delay = ("--shutdown-delay-seconds", 2)
    replicas = [start_replica(*delay), start_replica(*delay)]
    proxy = Proxy(tmp_path, [replica.port for replica in replicas], retries=False)

    with proxy.running(), traffic(proxy.url, clients=4):
        for replica in replicas:
            wait_until_busy(replica)
            replica.process.terminate()
            wait_for(lambda http=replica.http: http.get("/readyz").status_code == 503, "/readyz to turn")
            with proxy.without(replica.port):
                assert replica.process.wait(60) == 0
                replacement = start_replica("--port", replica.port)
            wait_until_busy(replacement)
