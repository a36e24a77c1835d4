import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from graphtide.config.settings import load_settings
from graphtide_workers.monitoring.metrics import CATALOGUE

DEPLOY = Path(__file__).parents[2] / "deploy"


def test_alerts_fire_when_they_should():
    if shutil.which("promtool") is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("promtool is not installed")
    for arguments in (["check", "config", "prometheus.yml"], ["test", "rules", "alerts.test.yml"]):
        done = subprocess.run(
            ["promtool", *arguments], cwd=DEPLOY / "prometheus", capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr


def test_alerts_and_scaling_use_real_metrics():
    text = "".join(
        (DEPLOY / name).read_text() for name in ("prometheus/alerts.yml", "kubernetes/scaling.yaml")
    )
    used = set(re.findall(r"graphtide_(\w+)", text))
    assert used - {entry.name for entry in CATALOGUE} == {"latency_seconds_bucket"}


def test_the_worker_accepts_the_deployed_settings(monkeypatch):
    text = (DEPLOY / "Dockerfile").read_text() + (DEPLOY / "compose.yaml").read_text()
    for name, value in re.findall(r"(GRAPHTIDE_\w+)(?:=|: )(\S+)", text):
        monkeypatch.setenv(name, value)
    settings = load_settings(DEPLOY / "kubernetes/graphtide.toml")
    assert (settings.kafka.bootstrap, settings.web.host, settings.shards) == ("kafka:19092", "0.0.0.0", 4)
