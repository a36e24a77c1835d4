"""One line a record on standard error: JSON for a collector, or text on a terminal. Secrets are masked."""

import json
import logging
import sys
from collections.abc import Iterator
from datetime import UTC, datetime
from urllib.parse import parse_qs, unquote, urlsplit

from pydantic import BaseModel, SecretStr

from graphtide.config.settings import Settings

_USUAL_FIELDS = {*vars(logging.makeLogRecord({})), "message", "asctime"}


def log_to_stderr(settings: Settings) -> None:
    handler = logging.StreamHandler(sys.stderr)
    as_json = settings.logs.format == "json" or (settings.logs.format == "auto" and not sys.stderr.isatty())
    handler.setFormatter(Lines(sorted(set(_secrets(settings)), key=len, reverse=True), as_json))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    for package in ("graphtide", "graphtide_workers"):
        logging.getLogger(package).setLevel(settings.logs.level.upper())
    # These log every retry of an outage, which the routers and shards report once. A fatal error is raised.
    for name in ("aiokafka", "faust", "mode", "graphtide_workers.kafka.faust_driver"):
        logging.getLogger(name).setLevel(logging.CRITICAL)


class Lines(logging.Formatter):
    def __init__(self, secrets: list[str], as_json: bool) -> None:
        super().__init__()
        self._secrets, self._as_json = secrets, as_json

    def format(self, record: logging.LogRecord) -> str:
        details = {name: value for name, value in vars(record).items() if name not in _USUAL_FIELDS}
        if record.exc_info:
            details["exception"] = self.formatException(record.exc_info)
        fields = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "task": record.threadName,
            "message": self._masked(record.getMessage()),
        } | {
            name: value if isinstance(value, int | float) else self._masked(str(value))
            for name, value in details.items()
        }
        if self._as_json:
            return json.dumps(fields)
        line = (
            f"{fields['time']} {fields['level']:<7} {json.dumps(fields['message'], ensure_ascii=False)[1:-1]}"
        )
        return f"{line}\n{fields['exception']}" if record.exc_info else line

    def _masked(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return text


def _secrets(section: BaseModel) -> Iterator[str]:
    for name, value in section:
        if isinstance(value, BaseModel):
            yield from _secrets(value)
        elif isinstance(value, SecretStr):
            text = value.get_secret_value()
            yield from filter(None, _passwords(text) if name.endswith("_url") else [text])


def _passwords(url: str) -> list[str]:
    password = url.partition("://")[2].rpartition("@")[0].partition(":")[2]
    return [
        password,
        unquote(password),
        *parse_qs(urlsplit("?" + url.partition("?")[2]).query).get("password", []),
    ]
