"""A worker process that can be told to die or freeze at the worst moments. The worker itself is unchanged."""

import faulthandler
import logging
import multiprocessing
import os
import signal
import sys
import threading

import sqlalchemy as sql

from graphtide.config.settings import Settings
from graphtide_workers.app.worker import Worker
from graphtide_workers.kafka.transactions import Transactions


def serve(settings, log, trap):
    """When the file `trap` appears, holding "PLACE SIGNAL", the worker gets that signal at that place."""
    sys.stdout = sys.stderr = log.open("a", buffering=1)
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(name)s %(message)s")
    logging.getLogger("graphtide_workers").setLevel(logging.INFO)
    os.dup2(sys.stderr.fileno(), 2)
    faulthandler.register(signal.SIGUSR1)
    threading.Thread(target=_die_with_parent, daemon=True).start()
    _lay(trap)
    worker = Worker(Settings.model_validate(settings))
    signal.signal(signal.SIGTERM, lambda *_: worker.stop())
    worker.run()


def _die_with_parent():
    multiprocessing.parent_process().join()
    os._exit(1)


def _lay(trap):
    lock, commit = threading.Lock(), Transactions.commit

    def spring(place):
        with lock:
            if not trap.exists() or not (order := trap.read_text()).startswith(place):
                return
            trap.unlink()
        os.kill(os.getpid(), signal.Signals[order.split()[1]])

    def commit_after_trap(self, offsets, group_metadata):
        """The output and the offsets are on the broker, and only the commit is missing."""
        if trap.exists():
            self._producer.send_offsets_to_transaction(offsets, group_metadata, 10)
            self._producer.flush(10)
            spring(threading.current_thread().name.split()[0])
        commit(self, offsets, group_metadata)

    @sql.event.listens_for(sql.Engine, "after_cursor_execute")
    def after_a_chunk(connection, cursor, statement, *_):
        if statement.startswith("INSERT INTO graphtide_snapshot_chunks"):
            spring("snapshot")

    Transactions.commit = commit_after_trap
