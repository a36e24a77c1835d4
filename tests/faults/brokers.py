"""Several real Kafka nodes as one cluster, in which every topic has a replica on each."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from graphtide_workers.broker import LocalBroker
from graphtide_workers.broker.local import new_cluster_id
from graphtide_workers.runtime.children import free_port


class Brokers:
    def __init__(self, count):
        ports = set()
        while len(ports) < 2 * count:
            ports.add(free_port())
        controllers = [f"127.0.0.1:{ports.pop()}" for _ in range(count)]
        in_sync = str(count // 2 + 1)
        shared = {
            "controller.quorum.voters": ",".join(f"{node}@{each}" for node, each in enumerate(controllers)),
            "default.replication.factor": str(count),
            "min.insync.replicas": in_sync,
            "offsets.topic.replication.factor": str(count),
            "offsets.topic.num.partitions": str(count),
            "transaction.state.log.replication.factor": str(count),
            "transaction.state.log.min.isr": in_sync,
            "transaction.state.log.num.partitions": str(count),
            # Or a broker that has come back would lead nothing for five minutes.
            "leader.imbalance.check.interval.seconds": "20",
            "replica.fetch.backoff.ms": "200",
        }
        cluster_id = new_cluster_id()
        self.nodes = [
            LocalBroker(
                port=port,
                properties=shared
                | {
                    "node.id": str(node),
                    "listeners": f"PLAINTEXT://127.0.0.1:{port},CONTROLLER://{controller}",
                },
                cluster_id=cluster_id,
            )
            for node, (port, controller) in enumerate(zip(ports, controllers, strict=True))
        ]
        self.bootstrap = ",".join(node.bootstrap for node in self.nodes)

    def __enter__(self):
        try:
            self._start(self.nodes)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for node in self.nodes:
            node.__exit__()

    def crash(self, nodes):
        for node in nodes:
            node.kill()
        self._start(nodes)

    @contextmanager
    def frozen(self, nodes):
        with stopped([node.process.pid for node in nodes]):
            yield

    def _start(self, nodes):
        """Together, since none is ready without a quorum."""
        with ThreadPoolExecutor(len(nodes)) as pool:
            list(pool.map(LocalBroker.start, nodes))


@contextmanager
def stopped(process_ids):
    for each in process_ids:
        os.kill(each, signal.SIGSTOP)
    try:
        yield
    finally:
        for each in process_ids:
            os.kill(each, signal.SIGCONT)
