"""A worker process that can be told to die or freeze at the worst moments."""

import faulthandler
import logging
import multiprocessing
import os
import signal
import sys
import threading

import pyarrow.compute as pc
import sqlalchemy as sql

from graphtide import Publisher
from graphtide.config.settings import Settings
from graphtide.engine import Engine
from graphtide.files import read_events
from graphtide_workers.app.worker import Worker
from graphtide_workers.kafka import faust_driver
from graphtide_workers.kafka.transactions import Transactions

POISON = "poison-"  # the start of the id of an event that makes the engine fail
_process = Engine.process


def process_or_fail(engine, events):
    """In place of `Engine.process`. It fails after it has changed the state, as a real bug might."""
    predictions = _process(engine, events)
    if pc.any(pc.starts_with(events["event_id"], POISON)).as_py():
        raise IndexError("a poisoned event")
    return predictions


def publish_and_die(settings, path, rows):
    """The first half of those rows is confirmed, and the second is on its way."""
    events, publisher = read_events(path), Publisher(Settings.model_validate(settings))
    publisher.publish_batch(events.slice(0, rows // 2 + 1))
    publisher.flush()
    publisher.publish_batch(events.slice(rows // 2 + 1, rows // 2))
    os.kill(os.getpid(), signal.SIGKILL)


def serve(settings, log, trap):
    """When the file `trap` appears, holding "PLACE SIGNAL", the worker gets that signal at that place."""
    sys.stdout = sys.stderr = log.open("a", buffering=1)
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(name)s %(message)s")
    logging.getLogger("graphtide_workers").setLevel(logging.INFO)
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)  # it logs every retry
    logging.getLogger("graphtide_workers.kafka.faust_driver").setLevel(logging.WARNING)
    os.dup2(sys.stderr.fileno(), 2)
    faulthandler.register(signal.SIGUSR1)
    threading.Thread(target=_die_with_parent, daemon=True).start()
    _lay(trap)
    faust_driver._POLL_SECONDS = 0.5  # or idle fetches from three brokers would take most of the suite's CPU
    Engine.process = process_or_fail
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
