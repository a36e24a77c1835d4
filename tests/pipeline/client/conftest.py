import pytest

from tests.support.topics import client_settings


@pytest.fixture
def settings(broker, prefix):
    return client_settings(broker.bootstrap, prefix)
