"""Fetch Apache Kafka's jars, once, and check each against its pinned digest."""

import hashlib
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files
from pathlib import Path

from rich.console import Console
from rich.progress import track

from graphtide_schemas.errors import GraphtideError


def kafka_classpath() -> str:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "graphtide" / "jars"
    lines = files(__package__).joinpath("jars.txt").read_text().splitlines()
    pins = dict(line.split() for line in lines if not line.startswith("#"))
    jars = {coordinate: cache / f"{coordinate.replace(':', '-')}.jar" for coordinate in pins}
    missing = [coordinate for coordinate, jar in jars.items() if not jar.exists()]
    if missing:
        cache.mkdir(parents=True, exist_ok=True)
        with ThreadPoolExecutor(4) as pool:
            fetches = [pool.submit(_fetch, name, pins[name], jars[name]) for name in missing]
            for fetch in track(fetches, "Fetching Apache Kafka (once)", console=Console(stderr=True)):
                fetch.result()
    return os.pathsep.join(map(str, jars.values()))


def _fetch(coordinate: str, digest: str, jar: Path) -> None:
    """The jar gets its name only when whole and checked, so an interrupted fetch does no harm."""
    from jgo.maven import MavenContext

    with tempfile.TemporaryDirectory(dir=jar.parent) as scratch:
        maven = MavenContext(repo_cache=Path(scratch), timeout=60)
        try:
            fetched = maven.create_dependency(coordinate).artifact.resolve()
        except (OSError, RuntimeError) as error:
            raise GraphtideError(f"Could not fetch {coordinate} for the local broker: {error}") from error
        if hashlib.sha256(fetched.read_bytes()).hexdigest() != digest:
            raise GraphtideError(f"The fetched {coordinate} is not the pinned one: its SHA-256 differs.")
        fetched.replace(jar)
