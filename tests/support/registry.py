"""A real schema registry on loopback, behind a relay that can fail as a proxy in front of it would."""

import http.client
import shutil
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from graphtide_workers.runtime.children import Child, free_port
from tests.support.maven import QUICK_START, run_maven
from tests.support.waiting import wait_until

APICURIO = "io.apicurio:apicurio-registry-app:2.3.1.Final:tar.gz:all"
CONFLUENT_API = "/apis/ccompat/v6"


class _Relay(BaseHTTPRequestHandler):
    def do_GET(self):
        request = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, body = self.server.failure, b"<html>no</html>"
        if self.server.read_only and self.command == "POST" and "/versions" in self.path:
            status = 403
        if status is None:
            connection = http.client.HTTPConnection("127.0.0.1", self.server.registry_port)
            connection.request(self.command, CONFLUENT_API + self.path, request, dict(self.headers))
            response = connection.getresponse()
            status, body = response.status, response.read()
            connection.close()
        else:
            self.server.failed += 1
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, *_):
        pass


@contextmanager
def local_registry(folder):
    """Yields the relay. Use `.url`; while `.failure` is an HTTP status, every request gets that.

    While `.read_only`, it forbids registering.
    """
    run_maven(folder, "dependency:copy", f"-Dartifact={APICURIO}", "-DoutputDirectory=.")
    (archive,) = folder.glob("*.tar.gz")
    shutil.unpack_archive(archive, folder, filter="data")
    (jar,) = folder.glob("*-runner.jar")
    port = free_port()
    options = ["-Dquarkus.http.host=127.0.0.1", f"-Dquarkus.http.port={port}", *QUICK_START]
    child = Child(["java", *options, "-jar", str(jar)], folder / "registry.log", cwd=folder)
    relay = ThreadingHTTPServer(("127.0.0.1", 0), _Relay)
    relay.registry_port, relay.failure, relay.failed = port, None, 0
    relay.read_only = False
    relay.url = f"http://127.0.0.1:{relay.server_port}"
    threading.Thread(target=relay.serve_forever, daemon=True).start()
    try:
        wait_until(
            lambda: "Listening on" in child.log_tail(100) or child.exit_code is not None, "the registry"
        )
        assert child.exit_code is None, child.log_tail()
        yield relay
    finally:
        relay.shutdown()
        relay.server_close()
        child.kill()
        shutil.rmtree(folder)
