"""`graphtide broker`"""

import signal
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from graphtide_schemas.errors import GraphtideError
from graphtide_workers.cli.terminal import note


def broker(
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port on 127.0.0.1.")] = 9092,
    data: Annotated[
        Path, typer.Option(file_okay=False, help="The folder that keeps the topics between runs.")
    ] = Path("graphtide-kafka"),
) -> None:
    """Run single-node Apache Kafka on this machine, until Ctrl-C.

    The first run fetches Kafka. It needs neither Docker nor a Java installation.
    """
    from graphtide_workers.broker import LocalBroker

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), LocalBroker(data, port) as running:
        note(f"Kafka is listening on {running.bootstrap}, with its data in {data}. Ctrl-C stops it.")
        assert running.process
        while running.process.exit_code is None:
            time.sleep(0.5)
        raise GraphtideError(f"Kafka stopped by itself. Its log ends:\n{running.process.log_tail()}")
