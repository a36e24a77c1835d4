"""Events per CPU second through real Kafka: graphtide beside two services built around TGN.

All get the same events on the same broker. After a warm-up the stream is cut into consecutive parts, which
they take in turn. A figure is the median over the parts, and counts every thread and process.
"""

from contextlib import ExitStack
from pathlib import Path
from statistics import median

import pyarrow as pa
from harness import PEERS_WORK, Table, name_of, note, parser, power_law_batch, quick_model, read, show
from services import Service

from graphtide.config.options import Outputs
from graphtide.evaluation.timeline import Timeline
from graphtide_workers.broker import LocalBroker

FILES = ("wikipedia", "uci", "enron")
WARM_UP = 0.1


def compare(broker: LocalBroker, events: pa.RecordBatch, peers: list[str], repeats: int) -> dict[str, float]:
    model, nodes = quick_model(events), len(Timeline(events).entities)
    warm_up = int(len(events) * WARM_UP)
    part = (len(events) - warm_up) // repeats
    with ExitStack() as stack:
        services = {}
        for name, outputs in (("graphtide", PEERS_WORK), ("graphtide_default_outputs", Outputs())):
            services[name] = Service(broker, stack, outputs=outputs)
            services[name].start_workers(model)
        for peer in peers:
            services[peer] = Service(broker, stack)
            services[peer].start_peer(peer, nodes, len(events))
        for service in services.values():
            service.serve(events.slice(0, warm_up))
        rates: dict[str, list[float]] = {name: [] for name in services}
        for repeat in range(repeats):
            for name, service in services.items():
                rates[name].append(
                    part / service.serve(events.slice(warm_up + repeat * part, part)).cpu_seconds
                )
                note(f"{name}: {rates[name][-1]:,.0f} events per CPU second")
    figures = {name: median(each) for name, each in rates.items()}
    figures |= {f"ratio_{peer}": figures["graphtide"] / figures[peer] for peer in peers}
    return figures | {"ratio_tuned_default_outputs": figures["graphtide_default_outputs"] / figures["tuned"]}


def main() -> None:
    options = parser(__doc__, events=160_000)
    folder_help = (
        f"files of two-party events, or a folder with {', '.join(FILES)}; without any, a simulated stream"
    )
    options.add_argument("data", type=Path, nargs="*", help=folder_help)
    options.add_argument("--repeats", type=int, default=3, help="parts to take the median of")
    given = options.parse_args()
    paths = [
        file
        for path in given.data
        for file in ([path / f"{n}.csv.gz" for n in FILES] if path.is_dir() else [path])
    ]
    streams = {name_of(path): read(path).slice(0, given.events) for path in paths}
    table: Table = {}
    with LocalBroker() as broker:
        for name, events in (streams or {"simulated": power_law_batch(given.events)}).items():
            # The Faust peer is slow whatever the data, so it runs on the first stream only.
            table[name] = compare(broker, events, ["tuned"] if table else ["tuned", "faust"], given.repeats)
    first = next(iter(table.values()))
    show(table, given.json, ratio_tuned=first["ratio_tuned"], ratio_faust=first["ratio_faust"])


if __name__ == "__main__":
    main()
