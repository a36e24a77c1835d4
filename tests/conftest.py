"""Real servers, started once for the whole run by the first test that asks for them."""

import os
import uuid

import pytest

from graphtide_workers.broker import LocalBroker
from tests.support.postgres import LocalPostgres, postgres_programs

# As the workers run. On small tensors more threads only spin, and starve the servers under test.
os.environ["OMP_NUM_THREADS"] = "1"


@pytest.fixture(scope="session")
def broker():
    with LocalBroker() as running:
        yield running


@pytest.fixture
def prefix():
    """A topic prefix that keeps this test apart from the others on the shared broker."""
    return f"test-{uuid.uuid4().hex[:8]}"


@pytest.fixture(scope="session")
def postgres():
    if postgres_programs() is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("PostgreSQL is not installed")
    with LocalPostgres() as running:
        yield running
