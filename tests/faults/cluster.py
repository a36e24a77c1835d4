"""Separate worker processes on real Kafka and PostgreSQL, and the faults that can befall them."""

import multiprocessing
import os
import signal
import time
from contextlib import suppress
from functools import partial

import numpy as np
from confluent_kafka import KafkaException

from graphtide.model import Model
from graphtide_workers.control.deployment import join
from tests.faults.victim import serve
from tests.support.waiting import wait_until
from tests.support.workers import nudged, world


class Cluster:
    def __init__(self, settings, broker, postgres, folder, random):
        self.pipeline = join(settings, _random_model(random))
        self.workers = {}  # process: its trap
        self.takeovers = []  # seconds from a kill until every shard had committed again
        self._settings = settings.model_dump(exclude={"database_url"})
        self._settings["database_url"] = settings.database_url.get_secret_value()
        self._broker, self._postgres, self._folder, self._random = broker, postgres, folder, random
        self._started = 0
        self._processes = multiprocessing.get_context("forkserver")
        self._processes.set_forkserver_preload(["tests.faults.preload"])

    def faults(self):
        return {
            "kill at a random moment": self._kill,
            "kill in a router's transaction": partial(self._kill, "router"),
            "kill in a shard's transaction": partial(self._kill, "shard"),
            "kill in a snapshot": partial(self._kill, "snapshot"),
            "zombie at a random moment": self._freeze,
            "zombie in a transaction": partial(self._freeze, "shard"),
            "zombie in a snapshot": partial(self._freeze, "snapshot"),
            "join and leave": self._join_and_leave,
            "broker restart": self._restart_broker,
            "PostgreSQL restart": self._restart_postgres,
            "model switch": self._switch_model,
        }

    def add_worker(self):
        """Returns when it has taken up its share."""
        self._started += 1
        log, trap = (self._folder / f"worker-{self._started}.{ending}" for ending in ("log", "trap"))
        process = self._processes.Process(target=serve, args=(self._settings, log, trap), name=str(log))
        log.touch()
        process.start()
        self.workers[process] = trap
        self.wait_until(lambda: "Ready." in log.read_text(), "a new worker")

    def stop_workers(self, processes):
        for process in processes:
            process.terminate()
        for process in processes:
            process.join(120)
            assert process.exitcode == 0, f"a worker did not stop cleanly: see {process.name}"
            del self.workers[process]

    def is_quiet(self):
        """Whether every shard has committed its whole inbox, and still has a moment later."""
        inboxes = [(self.pipeline.inbox, shard) for shard in range(self.pipeline.deployment.shards)]
        committed = [each.offset for each in self.pipeline.offsets.read(inboxes)]
        time.sleep(1)
        return committed == [self.pipeline.offsets.bounds(*inbox)[1] for inbox in inboxes]

    def close(self):
        """A worker is left only after a failure. Its log then shows where each of its threads was."""
        for process in filter(lambda each: each.is_alive(), self.workers):
            os.kill(process.pid, signal.SIGUSR1)
            time.sleep(0.5)
            process.kill()
            process.join()

    def wait_until(self, condition, what):
        def check():
            for process in self.workers:
                assert process.is_alive(), f"a worker died by itself: see {process.name}"
            with suppress(KafkaException):
                return condition()

        wait_until(check, what)

    def wait_for_every_shard(self):
        """Until each has committed more rows from every router."""
        time.sleep(0.3)  # for a commit that was under way
        before = wait_until(self._applied, "the committed offsets")
        self.wait_until(lambda: (now := self._applied()) and np.all(np.greater(now, before)), "progress")

    def _applied(self):
        with suppress(KafkaException):
            return [self.pipeline.progress.applied_from(router) for router in range(self.pipeline.routers)]

    def _strike(self, name, place):
        process = self._random.choice(list(self.workers))
        trap = self.workers[process]
        time.sleep(self._random.random())
        if place:
            trap.with_suffix(".new").write_text(f"{place} {name}")
            trap.with_suffix(".new").replace(trap)
            wait_until(lambda: not trap.exists(), f"a worker to reach a {place}")
        else:
            os.kill(process.pid, signal.Signals[name])
        return process

    def _kill(self, place=None):
        process = self._strike("SIGKILL", place)
        killed = time.monotonic()
        del self.workers[process]
        self.wait_for_every_shard()
        self.takeovers.append(time.monotonic() - killed)
        process.join()
        self.add_worker()

    def _freeze(self, place=None):
        process = self._strike("SIGSTOP", place)
        self.wait_for_every_shard()
        os.kill(process.pid, signal.SIGCONT)
        self._wait_for_rejoin(process)

    def _wait_for_rejoin(self, process):
        def assignments():
            with open(process.name) as log:
                return log.read().count("Assigned")

        before = assignments()
        self.wait_until(lambda: assignments() > before, "the zombie to rejoin")

    def _join_and_leave(self):
        self.add_worker()
        self.stop_workers([self._random.choice(list(self.workers))])

    def _restart_broker(self):
        self._broker.kill()
        self._broker.start()

    def _restart_postgres(self):
        self._postgres.stop()
        time.sleep(1 + 2 * self._random.random())
        self._postgres.start()

    def _switch_model(self):
        model, models = _random_model(self._random), self.pipeline.store.models
        models.add(model, "import")
        models.promote(model.version)


def _random_model(random):
    """Any weights will do to tell two states apart."""
    return nudged(Model.untrained(world().ontology), random.randrange(2**31))
