"""The demo's steps, in order. Slow starts overlap: Kafka with training, and the worker with measuring."""

import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from threading import Event
from typing import BinaryIO

from pydantic import SecretStr

from graphtide.client.publisher import Publisher
from graphtide.client.subscriber import Subscriber
from graphtide.config.settings import KafkaSettings, Settings, WebSettings, WorkerSettings
from graphtide.evaluation import fit
from graphtide.evaluation.protocol import timeline_of
from graphtide.training import TrainingSettings
from graphtide_schemas.errors import GraphtideError
from graphtide_schemas.json_lines import prediction_lines
from graphtide_workers.broker import LocalBroker
from graphtide_workers.broker.jars import kafka_classpath
from graphtide_workers.cli.demo.highlights import Highlights
from graphtide_workers.cli.demo.quality import BeliefRecord, event_quality
from graphtide_workers.cli.demo.stream import Stream
from graphtide_workers.cli.demo.top_cases import print_top_cases, worker_cases
from graphtide_workers.cli.terminal import note, print_table, progress_bars
from graphtide_workers.runtime.children import Child, free_port
from graphtide_workers.runtime.process import WorkerProcess

SHORTEST_SHOW_SECONDS = 6  # a short stream is paced to last this long
SLICES = 60
WARM_UP = f"{__package__}.warm_up"
PATIENCE_SECONDS = 300


def demo_settings(given: Settings, bootstrap: str, folder: Path, keep: bool) -> Settings:
    """Only what shapes predictions and the dashboard is the user's, so no real system is touched."""
    web = given.web if keep else WebSettings(token=given.web.token)
    if not (web.port and "port" in web.model_fields_set):
        web = web.model_copy(update={"port": free_port()})
    return Settings(
        kafka=KafkaSettings(bootstrap=bootstrap),
        database_url=SecretStr(f"sqlite:///{folder / 'graphtide.db'}"),
        web=web,
        worker=WorkerSettings(train=False),
        outputs=given.outputs,
        capacity=given.capacity,
        beliefs=given.beliefs,
        cases=given.cases,
    )


class Show:
    def __init__(self, stream: Stream, settings: Settings, seed: int, effort: float) -> None:
        self._stream, self._given = stream, settings
        self._training = TrainingSettings(seed=seed, effort=effort)
        self._timeline = timeline_of(stream.events, stream.ontology)
        self._ending = Event()

    def run(self, keep: bool, out: BinaryIO | None, save_model: Path | None) -> None:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        kafka_classpath()  # the first run fetches it, with a progress bar of its own
        with ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="graphtide-demo-")))
            broker = LocalBroker()
            stack.callback(broker.__exit__)
            helper = stack.enter_context(ThreadPoolExecutor(1))
            stack.callback(self._ending.set)
            starting = helper.submit(broker.__enter__)
            if self._stream.ontology.targets:
                stack.callback(Child([sys.executable, "-m", WARM_UP], folder / "warm-up.log").kill)

            note("Training on the first 85%, while Kafka starts. A first run also compiles its kernels.")
            with progress_bars() as report:
                model = fit(self._timeline, self._stream.ontology, self._training, progress=report)
                model.save(folder / "model.safetensors")
                if save_model:
                    shutil.copyfile(folder / "model.safetensors", save_model)
                starting.result()
                settings = demo_settings(self._given, broker.bootstrap, folder, keep)
                worker = WorkerProcess(settings, folder / "model.safetensors", folder / "worker.log")
                worker.start()
                stack.callback(worker.child.kill)  # its state goes with the folder
                quality = event_quality(model, self._stream, self._timeline, report)
            worker.wait_until_ready()

            host = settings.web.host
            dashboard = f"http://{f'[{host}]' if ':' in host else host}:{settings.web.port}"
            note(f"Streaming through Kafka and a worker. {f'Dashboard: {dashboard}' * keep}")
            publishing = helper.submit(self._publish, settings)
            beliefs = self._watch(settings, worker, lambda: publishing.done() and publishing.result(), out)
            print(f"\n{self._stream.predictions:,} events went through Kafka, and each got one prediction.")
            title = "On the last 15% of the stream, which training never saw"
            print_table(("", "graphtide", "baselines"), quality + beliefs.quality(), title)
            if settings.cases.per_day:
                print_top_cases(worker_cases(settings), self._stream.attacks)
            if keep:
                self._stay(settings, worker, dashboard)
            else:
                note("Next: `graphtide demo --keep` for the dashboard, or `graphtide demo YOUR_FILE`.")

    def _publish(self, settings: Settings) -> None:
        events, start = self._stream.events, time.monotonic()
        size = min(8192, 1 + len(events) // SLICES)
        with Publisher(settings) as publisher:
            for offset in range(0, len(events), size):
                if self._ending.wait(start + SHORTEST_SHOW_SECONDS * offset / len(events) - time.monotonic()):
                    return
                publisher.publish_batch(events.slice(offset, size))

    def _watch(
        self,
        settings: Settings,
        worker: WorkerProcess,
        check_publisher: Callable[[], object],
        out: BinaryIO | None,
    ) -> BeliefRecord:
        test = self._timeline.split()["test"]
        since = int(self._timeline.times[min(test.start, len(self._timeline.times) - 1)])
        beliefs, highlights = BeliefRecord(self._stream, since), Highlights()
        done, total, heard = 0, self._stream.predictions, time.monotonic()
        with Subscriber(settings, idle=0.5) as subscriber:
            while done < total:
                worker.check()
                check_publisher()
                if time.monotonic() > heard + PATIENCE_SECONDS:
                    raise GraphtideError(
                        f"Only {done:,} of {total:,} predictions came.\n{worker.child.log_tail()}"
                    )
                for predictions in subscriber.batches():
                    done, heard = done + len(predictions), time.monotonic()
                    highlights.show(predictions, done, total)
                    beliefs.add(predictions)
                    if out:
                        out.write(prediction_lines(predictions).encode())
        if done > total:
            raise GraphtideError(f"{done:,} predictions came for {total:,} events.")
        return beliefs

    def _stay(self, settings: Settings, worker: WorkerProcess, dashboard: str) -> None:
        note(f"Dashboard: {dashboard}")
        note(f"Try: graphtide subscribe --min-anomaly 0.999 --bootstrap {settings.kafka.bootstrap}")
        note("Ctrl-C stops everything.")
        with suppress(KeyboardInterrupt):
            worker.wait_until(lambda: False, float("inf"))
