"""The seeded fault suite. The long run: python -m tests.faults.run --faults 55 --seed 1"""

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

from graphtide_workers.broker import LocalBroker
from tests.faults.cluster import Cluster
from tests.faults.traffic import Traffic
from tests.support.postgres import LocalPostgres
from tests.support.workers import assert_equals_clean_replay, worker_settings


def run_faults(postgres, folder, seed, choose, workers, shards):
    """`choose(names, chance)` yields the faults, one at a time, from the names of all."""
    chance = random.Random(seed)
    with LocalBroker() as broker:
        settings = worker_settings(
            broker,
            "faults",
            folder,
            partitions=workers,
            shards=shards,
            worker={"snapshot_seconds": 2},
            database_url=postgres.new_database(),
        )
        traffic = Traffic(settings, random.Random(seed), streams=workers)
        with closing(Cluster(settings, broker, postgres, folder, chance)) as cluster:
            struck = _under_traffic(cluster, traffic, choose(list(cluster.faults()), chance), workers)
            cluster.wait_until(lambda: not any(map(any, cluster.pipeline.progress.lag())), "the last events")
            cluster.wait_until(cluster.is_quiet, "the last messages between shards")
            cluster.stop_workers(list(cluster.workers))
            traffic.assert_exactly_once()
            assert_equals_clean_replay(cluster.pipeline)
            cluster.pipeline.close()
    return struck, traffic, cluster.takeovers


def _under_traffic(cluster, traffic, names, workers):
    with ThreadPoolExecutor(1) as pool:
        publishing = pool.submit(traffic.run)
        try:
            for _ in range(workers):
                cluster.add_worker()
            cluster.wait_for_every_shard()
            for number, name in enumerate(names, 1):
                started = time.monotonic()
                cluster.faults()[name]()
                cluster.wait_for_every_shard()
                print(f"{number:3}  {name} ({time.monotonic() - started:.1f} s)", flush=True)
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
    parser.add_argument("--faults", type=int, default=55)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--minutes", type=float, default=math.inf, help="strike no more after this long")
    options = parser.parse_args()
    choose = partial(_rounds, options.faults, time.monotonic() + 60 * options.minutes)
    folder = Path(tempfile.mkdtemp(prefix="graphtide-faults-"))
    print(f"The workers' logs are in {folder}", flush=True)
    with LocalPostgres() as postgres:
        struck, traffic, takeovers = run_faults(postgres, folder, options.seed, choose, workers=3, shards=6)
    print(
        f"{struck} faults, seed {options.seed}: exactly once for {len(traffic.event_ids):,} events, "
        f"{len(traffic.query_ids):,} queries and {len(traffic.bad_records):,} bad records. "
        "Every shard equals a clean replay of its inbox."
    )
    if not takeovers:
        return
    print(
        f"After {len(takeovers)} kills, every shard was producing again in "
        f"{statistics.median(takeovers):.1f} s (median) and {max(takeovers):.1f} s (longest)."
    )


if __name__ == "__main__":
    main()
