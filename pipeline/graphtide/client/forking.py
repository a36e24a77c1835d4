"""Kafka's clients run threads, which a fork leaves behind, as under gunicorn, Celery or multiprocessing."""

import ctypes
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")

_holders: weakref.WeakSet["PerProcess[Any]"] = weakref.WeakSet()


class PerProcess(Generic[Value]):
    """A value that is made now or at its first use, and again by each forked process that comes to use it."""

    def __init__(self, make: Callable[[], Value], is_lazy: bool = False) -> None:
        self._make = make
        self._values = {} if is_lazy else {os.getpid(): make()}
        self._locks: dict[int, threading.Lock] = {}
        _holders.add(self)

    def get(self) -> Value:
        process = os.getpid()
        if process not in self._values:
            with self._locks.setdefault(process, threading.Lock()):
                if process not in self._values:
                    self._values[process] = self._make()
        return self._values[process]

    def existing(self) -> Value | None:
        """This process's own, if it has made one."""
        return self._values.get(os.getpid())


def _abandon_inherited() -> None:
    """Freeing the parent's client would wait for threads that are not there, so it is never freed."""
    for holder in _holders:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(holder._values))
        holder._values = {}


os.register_at_fork(after_in_child=_abandon_inherited)
