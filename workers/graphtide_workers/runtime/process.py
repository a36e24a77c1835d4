"""A worker as a child process, for the demo, tests and benchmarks."""

import json
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Self

from pydantic import SecretStr

from graphtide.config.settings import Settings
from graphtide.config.sources import FILE_VARIABLE, VARIABLE_PREFIX
from graphtide_schemas.errors import GraphtideError
from graphtide_workers.runtime.children import Child

READY = "Ready."  # the worker logs this when it first serves all that it was assigned


class WorkerProcess:
    """`graphtide worker`, which ends when this process does. As a context manager it waits till ready."""

    def __init__(self, settings: Settings, model: Path | None = None, log: Path | None = None) -> None:
        self._settings = settings
        self._options = ["--model", str(model)] if model else []
        self._folder = None if log else Path(tempfile.mkdtemp(prefix="graphtide-worker-"))
        self.log = log or Path(f"{self._folder}/worker.log")

    def __enter__(self) -> Self:
        self.start()
        try:
            self.wait_until_ready()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.child.stop(patience=60)
        if self._folder:
            shutil.rmtree(self._folder)

    def start(self) -> None:
        self.log.write_text("")
        command = [sys.executable, "-m", "graphtide_workers.cli", "worker", *self._options]
        self.child = Child(command, self.log, variables_for(self._settings))

    def wait_until_ready(self, seconds: float = 300) -> None:
        self.wait_until(lambda: READY in self.log.read_text(errors="replace"), seconds)

    def wait_until(self, condition: Callable[[], object], seconds: float = 300) -> None:
        deadline = time.monotonic() + seconds
        while not condition():
            self.check()
            if time.monotonic() > deadline:
                raise GraphtideError(
                    f"Gave up waiting for the worker. Its log ends:\n{self.child.log_tail()}"
                )
            time.sleep(0.05)

    def check(self) -> None:
        """Raise, with the end of its log, if it has stopped."""
        if self.child.exit_code is not None:
            raise GraphtideError(f"The worker stopped. Its log ends:\n{self.child.log_tail()}")


def variables_for(settings: Settings) -> dict[str, str]:
    """What gives a child exactly these settings. Secrets go this way, as anyone can read a command line."""
    variables = {name: "" for name in os.environ if name.startswith(VARIABLE_PREFIX)}
    values = settings.model_dump(exclude={"sources"})
    if settings.sources:  # a column that is not given differs from one that is given its default
        values["sources"] = json.dumps([each.model_dump(exclude_unset=True) for each in settings.sources])
    variables |= {VARIABLE_PREFIX + name.upper(): text for name, text in _flattened(values)}
    return variables | {FILE_VARIABLE: os.devnull}


def _flattened(section: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for key, value in section.items():
        if isinstance(value, dict):
            yield from ((f"{key}__{name}", text) for name, text in _flattened(value))
        elif value is not None:
            yield key, value.get_secret_value() if isinstance(value, SecretStr) else str(value)
