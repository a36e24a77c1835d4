"""CPU time of the Avro codec by batch size, and of the Publisher on a real broker.

Run it as `python benchmarks/codec.py`.
"""

import time

import pyarrow as pa

from graphtide import Interaction, Publisher, Settings
from graphtide_schemas import codec
from graphtide_schemas.columns import PREDICTIONS
from graphtide_schemas.event_ids import Fetched
from graphtide_workers.broker import LocalBroker
from graphtide_workers.cli.terminal import print_table

SIZES = (1, 100, 4096)
PUBLISHED = 100_000
REPEATS = 5


def cpu_seconds(work, calls=1):
    """The median, for one call, over all of this process's threads."""
    spent = []
    for _ in range(REPEATS):
        start = time.process_time()
        for _ in range(calls):
            work()
        spent.append((time.process_time() - start) / calls)
    return sorted(spent)[REPEATS // 2]


def interaction(number):
    return Interaction.between(str(number % 5003), str(number % 997), "message", {"size": number})


def predictions_for(events, partners):
    shared = {
        "intensity": 0.01,
        "anomaly": 0.5,
        "about": 0,
        "next_partners": [{"type": "node", "id": "1234", "probability": 0.1}] * partners,
        "next_time": {"expected": 9, "median": 5, "low": 1, "high": 20} if partners else None,
        "model_version": "0123456789ab",
    } | {name: [] for name in ("reasons", "beliefs", "flags", "embeddings")}
    rows = [row | shared | {"entities": row["participants"]} for row in events.to_pylist()]
    return pa.RecordBatch.from_pylist(rows, PREDICTIONS)


def codec_work(size):
    records = [interaction(number) for number in range(size)]
    for number, record in enumerate(records):
        record.stream, record.sequence = "0123456789abcdef" * 2, number
    values, events = [codec.encode(record) for record in records], codec.to_batch(records)
    fetched = Fetched("topic", 0, list(range(size)))
    bare, full = predictions_for(events, 0), predictions_for(events, 5)
    typed = [codec.decode(value) for value in codec.encode_predictions(full)]
    return {
        "decode and validate events": lambda: codec.decode_events(values, fetched),
        "encode predictions": lambda: codec.encode_predictions(bare),
        "encode predictions, 5 partners": lambda: codec.encode_predictions(full),
        "typed through fastavro: decode events": lambda: [codec.decode(value) for value in values],
        "typed through fastavro: encode predictions, 5 partners": lambda: list(map(codec.encode, typed)),
    }


def measure_codec():
    rows = {}
    for size in SIZES:
        for name, work in codec_work(size).items():
            seconds = cpu_seconds(work, calls=max(1, 200 // size))
            rows.setdefault(name, [name]).append(f"{1e6 * seconds / size:.2f}")
    print_table(["CPU microseconds a record, in batches of", *map(str, SIZES)], rows.values())


def measure_publisher():
    made = [interaction(number) for number in range(PUBLISHED // 50)]
    batch = codec.to_batch(made)
    with LocalBroker() as broker, Publisher(Settings(kafka={"bootstrap": broker.bootstrap})) as publisher:

        def one_by_one(records):
            for record in records:
                publisher.publish(record)
            publisher.flush()

        def by_batch():
            for _ in range(50):
                publisher.publish_batch(batch)
            publisher.flush()

        ways = {
            "publish": lambda: one_by_one(made * 50),
            "publish, making each record too": lambda: one_by_one(map(interaction, range(PUBLISHED))),
            "publish_batch": by_batch,
        }
        rows = [[name, f"{PUBLISHED / cpu_seconds(work):,.0f}"] for name, work in ways.items()]
    print_table(["Publisher", "events a CPU second"], rows)


if __name__ == "__main__":
    measure_codec()
    measure_publisher()
