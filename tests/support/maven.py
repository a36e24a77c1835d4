"""The system's Maven and Java, for what other teams would run beside graphtide."""

import os
import shutil
import subprocess

import pytest

QUICK_START = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]


def _run(command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=600, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def run_maven(folder, *arguments):
    if not shutil.which("mvn"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Maven is not installed")
    options = " ".join([os.environ.get("MAVEN_OPTS", ""), *QUICK_START])
    _run(["mvn", "--quiet", "--batch-mode", *arguments], cwd=folder, env=os.environ | {"MAVEN_OPTS": options})


def run_java(*arguments):
    return _run(["java", *QUICK_START, *arguments])
