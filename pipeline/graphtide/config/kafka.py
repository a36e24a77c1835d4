"""How to reach and log in to a cluster, in the terms of both Kafka clients."""

import re
import ssl
from collections.abc import Mapping
from pkgutil import resolve_name
from typing import Any, Literal, NamedTuple, Self

from pydantic import Field, FilePath, SecretStr, field_validator, model_validator

from graphtide.config.section import Section, SettingsError, reveal

_DEFAULT_PORT = "9092"
_SERVER = re.compile(r"(?:(?P<protocol>\w+)://)?(?P<host>[\w.-]+|\[[\w:.%]+\])(?::(?P<port>\d{1,5}))?/?")
_PROTOCOLS = ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")
_LATEST_SECONDS = 1e11  # a later expiry is in milliseconds, as Amazon's signer gives it


class Token(NamedTuple):
    """What `token_provider` returns, in the order of confluent-kafka's `oauth_cb`."""

    value: str
    expires: float  # seconds since 1970
    principal: str = ""
    extensions: Mapping[str, str] = {}


class KafkaSettings(Section):
    """How every Kafka client connects."""

    bootstrap: str = "127.0.0.1:9092"
    tls: bool | None = None  # None: as `bootstrap` says, else on as soon as a certificate or a login is given
    ca_file: FilePath | None = None
    certificate_file: FilePath | None = None
    key_file: FilePath | None = None
    key_password: SecretStr | None = None
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"] = "PLAIN"
    username: str | None = None
    password: SecretStr | None = None
    token_provider: str | None = Field(default=None, pattern=r"^[\w.]+:[\w.]+$")  # for OAUTHBEARER
    compression: Literal["none", "gzip", "snappy", "lz4", "zstd"] = "lz4"
    delivery_seconds: float = Field(default=120, ge=0.1, le=86_400)  # how long a publisher tries a record

    @field_validator("bootstrap")
    @classmethod
    def _names_servers(cls, bootstrap: str) -> str:
        _servers(bootstrap)
        return bootstrap

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if (self.username is None) != (self.password is None):
            raise ValueError("username and password go together")
        if (self.sasl_mechanism == "OAUTHBEARER") != (self.token_provider is not None):
            raise ValueError('token_provider and sasl_mechanism = "OAUTHBEARER" go together')
        if self.token_provider and self.username:
            raise ValueError("give either a token_provider or a username")
        if (self.certificate_file is None) != (self.key_file is None):
            raise ValueError("certificate_file and key_file go together")
        if not self.uses_tls and (self.ca_file or self.certificate_file):
            raise ValueError("certificates are given, but tls is false")
        for protocol in self._named_protocols - {self.security_protocol}:
            hint = (
                "; give a username and password, or a token_provider" if protocol.startswith("SASL") else ""
            )
            raise ValueError(
                f"bootstrap asks for {protocol}, but the other settings mean {self.security_protocol}"
                + ("" if self.has_login else hint)
            )
        return self

    @property
    def servers(self) -> list[str]:
        """Each as host:port."""
        return [f"{each['host']}:{each['port'] or _DEFAULT_PORT}" for each in _servers(self.bootstrap)]

    @property
    def has_login(self) -> bool:
        return self.username is not None or self.token_provider is not None

    @property
    def uses_tls(self) -> bool:
        if self.tls is not None:
            return self.tls
        if self._named_protocols:
            return any(protocol.endswith("SSL") for protocol in self._named_protocols)
        return bool(self.ca_file or self.certificate_file or self.has_login)

    @property
    def security_protocol(self) -> str:
        return ("SASL_" if self.has_login else "") + ("SSL" if self.uses_tls else "PLAINTEXT")

    @property
    def _named_protocols(self) -> set[str]:
        """Any other prefix is a listener's name, which Kafka's own clients ignore too."""
        return {(each["protocol"] or "").upper() for each in _servers(self.bootstrap)} & set(_PROTOCOLS)

    def token(self) -> Token:
        """A fresh one from `token_provider`."""
        try:
            token = Token(*resolve_name(str(self.token_provider))())
            seconds = float(token.expires) / (1000 if token.expires > _LATEST_SECONDS else 1)
        except Exception as error:  # the provider is the user's code
            raise SettingsError(
                f"kafka.token_provider {self.token_provider} gave no (token, expiry): "
                f"{type(error).__name__}: {error}"
            ) from None
        return token._replace(expires=seconds, extensions=dict(token.extensions))

    def confluent_config(self) -> dict[str, Any]:
        """The connection for any confluent-kafka client. It holds secrets: never log it."""
        texts = {
            "bootstrap.servers": ",".join(self.servers),
            "security.protocol": self.security_protocol,
            "ssl.ca.location": self.ca_file,
            "ssl.certificate.location": self.certificate_file,
            "ssl.key.location": self.key_file,
            "ssl.key.password": reveal(self.key_password),
            "sasl.mechanism": self.sasl_mechanism if self.has_login else None,
            "sasl.username": self.username,
            "sasl.password": reveal(self.password),
        }
        config: dict[str, Any] = {key: str(value) for key, value in texts.items() if value is not None}
        if self.token_provider:
            # Asked for here, since a provider that fails in the callback shows only as a time-out.
            first = [self.token()]
            config["oauth_cb"] = lambda _: tuple(first.pop() if first else self.token())
        return config

    def ssl_context(self) -> ssl.SSLContext | None:
        """The same TLS for Faust's client; None without TLS."""
        if not self.uses_tls:
            return None
        context = ssl.create_default_context(cafile=self.ca_file)
        # Python 3.13 asks for extensions that Strimzi's certificates lack. librdkafka and Java do not.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if self.certificate_file:
            context.load_cert_chain(self.certificate_file, self.key_file, reveal(self.key_password) or "")
        return context


def _servers(bootstrap: str) -> list[re.Match[str]]:
    found = [_SERVER.fullmatch(each) for each in bootstrap.replace(",", " ").split()]
    if not found or None in found:
        raise ValueError("give brokers as host:port, separated by commas")
    return list(filter(None, found))
