"""The seeded fault suite. The long run: python -m tests.faults.run --faults 60 --seed 1"""

import argparse
import math
import random
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from itertools import islice
from pathlib import Path

from graphtide.client.connection import Topic, create_topics
from graphtide_workers.kafka.topics import inbox_topic
from tests.faults.brokers import Brokers
from tests.faults.cluster import Cluster
from tests.faults.ledger import Ledger
from tests.faults.mishaps import Mishaps
from tests.faults.traffic import Traffic
from tests.support.cases import assert_cases_exactly_once
from tests.support.postgres import LocalPostgres
from tests.support.workers import assert_equals_clean_replay, worker_settings


def run_faults(postgres, folder, seed, choose, workers, shards, brokers):
    """`choose(names, chance)` yields the faults, one at a time, from the names of all. Returns a report."""
    chance = random.Random(seed)
    with Brokers(brokers) as kafka:
        settings = worker_settings(
            kafka,
            "faults",
            folder,
            partitions=workers,
            shards=shards,
            worker={"snapshot_seconds": 4},
            cases={"min_anomaly": 0.99},
            database_url=postgres.new_database(),
        )
        _create_small_topics(settings)
        ledger = Ledger(settings)
        traffic = Traffic(settings, ledger, random.Random(seed))
        with closing(Cluster(settings, kafka, postgres, traffic, folder, chance)) as cluster:
            mishaps = Mishaps(cluster, traffic, ledger, folder, chance)
            faults = cluster.faults() | mishaps.faults()
            struck = _under_traffic(cluster, traffic, faults, choose(list(faults), chance), workers)
            ledger.flush()
            cluster.wait_until(lambda: not any(map(any, cluster.pipeline.progress.lag())), "the last events")
            cluster.wait_until(cluster.is_quiet, "the last messages between shards")
            cluster.stop_workers(list(cluster.workers))
            expired = ledger.assert_exactly_once()
            mishaps.keep_inbox()
            assert_equals_clean_replay(cluster.pipeline, mishaps.replay)
            assert_cases_exactly_once(cluster.pipeline)
            cluster.pipeline.close()
    report = (
        f"{struck} faults, seed {seed}: exactly once for {len(ledger.event_ids):,} events, "
        f"{len(ledger.queries):,} queries ({expired} expired unread), "
        f"{len(ledger.bad_records):,} bad records and {len(ledger.poisoned_ids)} poisoned events. "
        "Every shard equals a clean replay of its inbox."
    )
    if takeovers := cluster.takeovers:
        report += (
            f"\nAfter {len(takeovers)} kills, every shard was producing again in "
            f"{statistics.median(takeovers):.1f} s (median) and {max(takeovers):.1f} s (longest)."
        )
    return report


def _create_small_topics(settings):
    """So that a modest record has to be sent in pieces, or cut."""
    topics, small = settings.topics, {"max.message.bytes": str(128 << 10)}
    partitions = {topics.predictions: 1, topics.dead_letters: 1, inbox_topic(topics, 1): settings.shards}
    create_topics(settings, [Topic(name, count, small) for name, count in partitions.items()], 60)


def _under_traffic(cluster, traffic, faults, names, workers):
    with ThreadPoolExecutor(1) as pool:
        publishing = pool.submit(traffic.run)
        try:
            for _ in range(workers):
                cluster.start_worker()
            cluster.wait_for_workers()
            cluster.wait_for_every_shard()
            for number, name in enumerate(names, 1):
                started = time.monotonic()
                print(f"{number:3}  {time.strftime('%X')}  {name}", end=" ", flush=True)
                faults[name]()
                cluster.wait_for_every_shard()
                print(f"({time.monotonic() - started:.1f} s)", flush=True)
        finally:
            traffic.stop()
            publishing.result()
    return number


def _rounds(count, deadline, names, chance):
    """Every kind of fault once, in a new order each time round."""
    rounds = (name for _ in range(count) for name in chance.sample(names, len(names)))
    for name in islice(rounds, count):
        yield name
        if time.monotonic() > deadline:
            return


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=60)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--minutes", type=float, default=math.inf, help="strike no more after this long")
    options = parser.parse_args()
    choose = partial(_rounds, options.faults, time.monotonic() + 60 * options.minutes)
    folder = Path(tempfile.mkdtemp(prefix="graphtide-faults-"))
    print(f"The workers' logs are in {folder}", flush=True)
    with LocalPostgres() as postgres:
        print(run_faults(postgres, folder, options.seed, choose, workers=3, shards=3, brokers=3))


if __name__ == "__main__":
    main()
