"""The login of the settings, as Faust's client takes it."""

import asyncio
from collections.abc import Mapping

import faust
from aiokafka.abc import AbstractTokenProvider
from faust.auth import OAuthCredentials
from faust.types.auth import CredentialsT

from graphtide.config.kafka import KafkaSettings
from graphtide.config.section import reveal


def credentials(kafka: KafkaSettings) -> CredentialsT | None:
    context = kafka.ssl_context()
    if kafka.token_provider:
        return OAuthCredentials(oauth_cb=_Tokens(kafka), ssl_context=context)
    if kafka.username is None:
        return faust.SSLCredentials(context) if context else None
    return faust.SASLCredentials(
        username=kafka.username,
        password=reveal(kafka.password),
        mechanism=kafka.sasl_mechanism,
        ssl_context=context,
    )


class _Tokens(AbstractTokenProvider):
    """aiokafka asks at every connection, for the token and then for its extensions."""

    def __init__(self, kafka: KafkaSettings) -> None:
        self._kafka = kafka
        self._extensions: Mapping[str, str] = {}

    async def token(self) -> str:
        token = await asyncio.to_thread(self._kafka.token)  # a slow provider must not stop the heartbeats
        self._extensions = token.extensions
        return token.value

    def extensions(self) -> Mapping[str, str]:
        return self._extensions
