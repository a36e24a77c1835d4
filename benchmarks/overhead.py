"""Where a worker's CPU time goes, in microseconds an event, while it catches up with a backlog.

"plumbing" is all but the codec and the engine: fetching, ordering, the inbox, producing and snapshots.
"""

import tempfile
import time
import uuid
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from harness import PEERS_WORK, batches, parser, power_law_batch, show

from graphtide import Publisher
from graphtide.config.settings import Settings, load_settings
from graphtide.engine import Engine
from graphtide_workers.app.worker import Worker
from graphtide_workers.broker import LocalBroker
from graphtide_workers.router import lane
from graphtide_workers.shard import shard

WARM_UP = 30_000


def timed(function: Callable[..., Any], part: str, spent: Counter) -> Callable[..., Any]:
    def wrapper(*arguments: Any) -> Any:
        start = time.thread_time()
        result = function(*arguments)
        spent[part] += time.thread_time() - start
        return result

    return wrapper


def measure(settings: Settings, count: int) -> dict[str, float]:
    with Publisher(settings) as publisher:
        for batch in batches(power_law_batch(count)):
            publisher.publish_batch(batch)
    spent: Counter = Counter()
    Engine.process = timed(Engine.process, "engine", spent)
    lane.decode_events = timed(lane.decode_events, "codec", spent)
    shard.encode_predictions = timed(shard.encode_predictions, "codec", spent)
    worker, marks = Worker(settings), []

    def mark(*_: object) -> None:
        done = worker.status.shards[0].events
        marks.append({"events": done, "all": time.process_time(), **spent})
        if done == count:
            worker.stop()

    worker.on_commit.append(mark)
    worker.run()
    # The router leads the shard, so the last events' decoding falls before their time.
    first = next(each for each in marks if each["events"] >= WARM_UP)
    last = next(each for each in marks if each["events"] >= count - 2 * worker.pipeline.rows_ahead)
    cost = {
        name: 1e6 * (last[name] - first[name]) / (last["events"] - first["events"])
        for name in ("all", *spent)
    }
    return cost | {"plumbing": cost["all"] - cost["engine"] - cost["codec"]}


def main() -> None:
    options = parser(__doc__, events=400_000)
    options.add_argument("--bootstrap", help="a running Kafka; without it, a local one is started")
    given = options.parse_args()
    with ExitStack() as stack:
        overrides = {
            "kafka.bootstrap": given.bootstrap or stack.enter_context(LocalBroker()).bootstrap,
            "topics.prefix": f"bench-{uuid.uuid4().hex[:8]}",
            "database_url": f"sqlite:///{stack.enter_context(tempfile.TemporaryDirectory())}/graphtide.db",
            "worker.train": False,
            "outputs": PEERS_WORK,
        }
        show({"score only": measure(load_settings(None, overrides), given.events)}, given.json)


if __name__ == "__main__":
    main()
