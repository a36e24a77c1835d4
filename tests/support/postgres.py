"""A throwaway PostgreSQL server on loopback."""

import os
import shutil
import signal
import subprocess
import tempfile
import uuid
from pathlib import Path

import psycopg

from graphtide_workers.runtime.children import Child, free_port
from tests.support.waiting import wait_until


def postgres_programs():
    """The folder that holds initdb, or None. Debian keeps it off the PATH."""
    found = [shutil.which("initdb"), *sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), reverse=True)]
    return next((Path(program).resolve().parent for program in found if program), None)


class LocalPostgres:
    def __init__(self):
        self.directory = Path(tempfile.mkdtemp(prefix="graphtide-postgres-"))
        self.port = free_port()
        self._options = {"cwd": self.directory}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            shutil.chown(self.directory, "nobody")
            self._options["user"] = "nobody"

    def __enter__(self):
        command = [postgres_programs() / "initdb", "-D", "data", "-U", "graphtide", "-A", "trust", "-N"]
        subprocess.run(
            [*command, "-E", "UTF8", "--no-locale"], check=True, capture_output=True, **self._options
        )
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.directory)

    def start(self):
        command = [str(postgres_programs() / "postgres"), "-D", "data", "-h", "127.0.0.1", "-k", ""]
        self._process = Child([*command, "-p", str(self.port)], self.directory / "log", **self._options)
        wait_until(self._accepts, "PostgreSQL to start")

    def stop(self):
        """An immediate shutdown: connections drop, and the next start recovers from the write-ahead log."""
        self._process.signal(signal.SIGQUIT)
        self._process.stop()

    def new_database(self):
        name = f"test_{uuid.uuid4().hex}"
        with self._connect() as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"postgresql+psycopg://graphtide@127.0.0.1:{self.port}/{name}"

    def _connect(self):
        return psycopg.connect(
            host="127.0.0.1", port=self.port, user="graphtide", dbname="postgres", autocommit=True
        )

    def _accepts(self):
        try:
            self._connect().close()
        except psycopg.OperationalError:
            return False
        return True
