import socket
import subprocess
import sys

import pytest

from graphtide_schemas.errors import GraphtideError
from graphtide_workers.broker import LocalBroker, jars
from graphtide_workers.runtime.children import free_port
from tests.support.waiting import wait_until

PARENT = """
import sys, time
from pathlib import Path
from graphtide_workers.runtime.children import Child
server = f"import socket, time; s = socket.create_server(('127.0.0.1', {sys.argv[1]})); time.sleep(600)"
child = Child([sys.executable, "-c", server], Path(sys.argv[2]))
time.sleep(600)
"""


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_a_child_dies_with_a_parent_that_is_killed(tmp_path):
    port = free_port()
    with subprocess.Popen([sys.executable, "-c", PARENT, str(port), str(tmp_path / "log")]) as parent:
        try:
            wait_until(lambda: listening(port), "the child to start")
        finally:
            parent.kill()
    wait_until(lambda: not listening(port), "the child to die", 20)


def test_a_taken_port_is_named(broker):
    with pytest.raises(GraphtideError, match=broker.bootstrap), LocalBroker(port=broker.port):
        pass


def test_a_jar_that_differs_from_its_pin_is_not_kept(tmp_path, monkeypatch):
    altered = tmp_path / "altered"
    altered.write_bytes(b"not the jar")
    monkeypatch.setattr("jgo.maven.Artifact.resolve", lambda _: altered)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with pytest.raises(GraphtideError, match="SHA-256"):
        jars.kafka_classpath()
    assert not list(tmp_path.rglob("*.jar"))
