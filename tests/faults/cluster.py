"""Separate worker processes on real Kafka and PostgreSQL, and the faults that can befall them."""

import multiprocessing
import os
import signal
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
from confluent_kafka import KafkaException

from graphtide.model import Model
from graphtide.store.database import StoreUnavailable
from graphtide_workers.control.deployment import join
from graphtide_workers.runtime.process import READY
from tests.faults.victim import serve
from tests.support.waiting import wait_until
from tests.support.workers import nudged, world

_PATIENCE_SECONDS = 240


class Cluster:
    def __init__(self, settings, brokers, postgres, traffic, folder, random):
        self.pipeline = join(settings, _random_model(random))
        self.workers = {}  # process: its trap
        self.takeovers = []  # seconds from a kill until every shard had committed again
        self.settings = settings.model_dump(exclude={"database_url"})
        self.settings["database_url"] = settings.database_url.get_secret_value()
        self.brokers, self._postgres, self._folder, self._random = brokers, postgres, folder, random
        self._traffic = traffic
        self._started = 0
        self.processes = multiprocessing.get_context("forkserver")
        self.processes.set_forkserver_preload(["tests.support.postgres", "tests.faults.preload"])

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
            "broker crash": partial(self._crash_brokers, 1),
            "broker freeze": self._freeze_broker,
            "crash of every broker": partial(self._crash_brokers, len(self.brokers.nodes)),
            "PostgreSQL restart": self._restart_postgres,
            "model switch": self._switch_model,
        }

    def start_worker(self):
        self._started += 1
        log, trap = (self._folder / f"worker-{self._started}.{ending}" for ending in ("log", "trap"))
        process = self.processes.Process(target=serve, args=(self.settings, log, trap), name=str(log))
        log.touch()
        process.start()
        self.workers[process] = trap

    def wait_for_workers(self):
        """Until each has taken up its share."""
        self.wait_until(
            lambda: all(READY in Path(each.name).read_text() for each in self.workers), "a worker"
        )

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
            with suppress(KafkaException, StoreUnavailable):
                return condition()

        return wait_until(check, what, _PATIENCE_SECONDS, pause=0.3)

    def wait_for_every_shard(self):
        """Until each has committed more rows from every router."""
        time.sleep(0.3)  # for a commit that was under way
        before = self.wait_until(self._applied, "the committed offsets")
        self._traffic.send_now()
        self.wait_until(lambda: np.all(np.greater(self._applied(), before)), "progress")

    def _applied(self):
        return [self.pipeline.progress.applied_from(router) for router in range(self.pipeline.routers)]

    def _stir(self):
        """Returns at a random moment of a round's way through the routers and shards."""
        self._traffic.send_now()
        time.sleep(0.4 * self._random.random())

    def _strike(self, name, place):
        process = self._random.choice(list(self.workers))
        trap = self.workers[process]
        if place:
            trap.with_suffix(".new").write_text(f"{place} {name}")
            trap.with_suffix(".new").replace(trap)
            self._traffic.send_now()
            wait_until(lambda: not trap.exists(), f"a worker to reach a {place}", _PATIENCE_SECONDS)
        else:
            self._stir()
            os.kill(process.pid, signal.Signals[name])
        return process

    def _kill(self, place=None):
        process = self._strike("SIGKILL", place)
        killed = time.monotonic()
        del self.workers[process]
        is_replaced_at_once = self._random.random() < 0.7  # as by a supervisor
        if is_replaced_at_once:
            self.start_worker()
        self.wait_for_every_shard()
        self.takeovers.append(time.monotonic() - killed)
        process.join()
        if not is_replaced_at_once:
            self.start_worker()
        self.wait_for_workers()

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
        self.start_worker()
        self.wait_for_workers()
        self._stir()
        self.stop_workers([self._random.choice(list(self.workers))])

    def _crash_brokers(self, count):
        self._stir()
        self.brokers.crash(self._random.sample(self.brokers.nodes, count))

    def _freeze_broker(self):
        """Sometimes for long enough that the others take its partitions."""
        self._stir()
        with self.brokers.frozen(self._random.sample(self.brokers.nodes, 1)):
            time.sleep(self._random.choice([2, 8]))

    def _restart_postgres(self):
        self._stir()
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
