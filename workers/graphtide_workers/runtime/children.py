"""Child processes that cannot outlive this one."""

import os
import socket
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

# The command takes the shell's place. Beside it a watcher waits on a pipe that only this process writes to,
# and the kernel closes that pipe however this process ends. The watcher then kills their process group.
_WATCHED = 'exec 3<&0; (read _ <&3; kill -9 0) & exec "$@" 3<&- </dev/null'


class Child:
    """A command in a session of its own, so that Ctrl-C reaches only the parent, which stops it in order.

    Without a `log` file, its output goes where this process's does.
    """

    def __init__(
        self,
        command: Sequence[str],
        log: Path | None,
        environment: Mapping[str, str] | None = None,
        **options: Any,
    ) -> None:
        self.log = log
        with log.open("ab") if log else nullcontext() as output:
            self._process = subprocess.Popen(
                ["sh", "-c", _WATCHED, "sh", *command],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                env={**os.environ, **(environment or {})},
                start_new_session=True,
                **options,
            )

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def exit_code(self) -> int | None:
        """None while it runs."""
        return self._process.poll()

    def signal(self, number: int) -> None:
        self._process.send_signal(number)

    def stop(self, patience: float = 30) -> int:
        """Ask it to end, and kill it after `patience` seconds."""
        self._process.terminate()
        try:
            self._process.wait(patience)
        except subprocess.TimeoutExpired:
            pass
        finally:
            code = self.kill()
        return code

    def kill(self) -> int:
        self._process.kill()
        self._process.communicate()
        return self._process.returncode

    def log_tail(self, lines: int = 20) -> str:
        return "\n".join(self.log.read_text(errors="replace").splitlines()[-lines:]) if self.log else ""


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]
