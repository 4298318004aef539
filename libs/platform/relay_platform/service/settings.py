"""The environment variables that every service reads: `RELAY_*`, and `OTEL_*` for tracing.

No secret has a default. The docstrings of the `RELAY_*` fields become the docs' page of settings.
Of the standard `OTEL_*` variables, only those that Relay checks itself are here, and the
OpenTelemetry SDK reads the others.
"""

import re
from collections.abc import Mapping
from typing import Literal
from urllib.parse import unquote, urlsplit

from pydantic import (
    Field,
    FilePath,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    field_validator,
)
from pydantic_settings import BaseSettings, SettingsConfigDict

from relay_proto.errors import InvalidSettings
from relay_proto.limits import read_settings

DRAIN_SECONDS = 25
OTEL_PREFIX = "OTEL_"
_HEADER = re.compile(r"\s*([\w!#$%&'*+.^`|~-]+\s*=[ -~]*)?", re.ASCII)


class ServiceSettings(BaseSettings):
    """The settings of every service."""

    model_config = SettingsConfigDict(env_prefix="RELAY_", frozen=True)

    database_url: SecretStr
    """`postgresql://user:password@host/database`. For TLS, add
    `?sslmode=verify-full&sslrootcert=FILE`."""
    nats_url: SecretStr
    """`nats://user:password@host:4222`, or `tls://` to insist on TLS. List a cluster's servers
    with commas; credentials that are given once hold for them all."""
    nats_ca_file: FilePath | None = None
    """The PEM certificates to trust for NATS, in place of the system's. It insists on TLS."""
    nats_replicas: int | None = Field(default=None, ge=1, le=5)
    """How many NATS servers keep each stream. By default 3 if `RELAY_NATS_URL` lists three or
    more, and otherwise 1."""
    host: str = "127.0.0.1"
    """The address that the service listens on."""
    port: int = Field(ge=0, le=65535)
    """The port of the probes and the metrics, and on the gateway of the API too."""
    lease_seconds: PositiveFloat = 6
    """How long a silent spawner keeps its work. It renews its lease three times in this span."""
    drain_seconds: NonNegativeFloat = DRAIN_SECONDS
    """How long a service may take, after SIGTERM, to finish what it has. A spawner takes up to 5
    more to end what is left."""
    metrics_token: SecretStr | None = Field(default=None, min_length=16)
    """Opens `/metrics`, and nothing else."""


class SecretSettings(ServiceSettings):
    """The settings of the services that handle callers' environments."""

    secret_key: SecretStr = Field(min_length=32)
    """Encrypts callers' environments, and signs agents' tokens. The same for every service."""


class _OtelSettings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix=OTEL_PREFIX, env_ignore_empty=True, frozen=True)


class _TraceSwitches(_OtelSettings):
    """The variables that turn tracing on.

    They are read first, so that no other variable can be at fault while tracing is off.
    """

    sdk_disabled: str = ""
    traces_exporter: str = "otlp"
    exporter_otlp_endpoint: str = Field("", repr=False)
    exporter_otlp_traces_endpoint: str = Field("", repr=False)

    @property
    def endpoint(self) -> str:
        return self.exporter_otlp_traces_endpoint or self.exporter_otlp_endpoint

    @property
    def is_enabled(self) -> bool:
        exporters = {name.strip() for name in self.traces_exporter.lower().split(",")}
        return bool(self.endpoint) and "otlp" in exporters and self.sdk_disabled.lower() != "true"


class TraceSettings(_TraceSwitches):
    """The settings for sending spans to an OTLP collector."""

    service_name: str = "relay"
    exporter_otlp_protocol: str = "http/protobuf"
    exporter_otlp_traces_protocol: str = ""
    exporter_otlp_headers: str = Field("", repr=False)
    exporter_otlp_traces_headers: str = Field("", repr=False)
    exporter_otlp_timeout: PositiveInt = 10_000
    exporter_otlp_traces_timeout: PositiveInt | None = None
    traces_sampler: Literal[
        "always_on",
        "always_off",
        "traceidratio",
        "parentbased_always_on",
        "parentbased_always_off",
        "parentbased_traceidratio",
    ] = "parentbased_always_on"
    traces_sampler_arg: float = Field(1, ge=0, le=1)
    instrumentation_genai_capture_message_content: str = ""

    @field_validator(
        "traces_sampler", "exporter_otlp_protocol", "exporter_otlp_traces_protocol", mode="before"
    )
    @classmethod
    def _lower_case(cls, choice: str) -> str:
        return choice.lower()

    @field_validator("exporter_otlp_endpoint", "exporter_otlp_traces_endpoint")
    @classmethod
    def _check_url(cls, url: str) -> str:
        parts = urlsplit(url)
        if url and not (parts.scheme in ("http", "https") and parts.hostname):
            raise ValueError("Give a URL, such as http://localhost:4318.")
        return url

    @field_validator("exporter_otlp_headers", "exporter_otlp_traces_headers")
    @classmethod
    def _check_headers(cls, headers: str) -> str:
        if not all(_HEADER.fullmatch(unquote(header)) for header in headers.split(",")):
            raise ValueError("Write name=value pairs in ASCII, with commas between them.")
        return headers

    @property
    def timeout_seconds(self) -> float:
        """The export timeout. The standard says milliseconds, where Python's SDK reads seconds."""
        return (self.exporter_otlp_traces_timeout or self.exporter_otlp_timeout) / 1000

    @property
    def captures_content(self) -> bool:
        """Whether spans may hold prompts and replies."""
        value = self.instrumentation_genai_capture_message_content.lower()
        return value in ("true", "span_only", "span_and_event")


def trace_settings() -> TraceSettings | None:
    """Read the tracing settings, or return None if tracing is off.

    An error quotes no endpoint or header, since those may hold credentials.
    """
    if not _TraceSwitches().is_enabled:
        return None
    settings = read_settings(TraceSettings)
    protocol = settings.exporter_otlp_traces_protocol or settings.exporter_otlp_protocol
    if protocol != "http/protobuf":
        raise InvalidSettings(
            f"Relay sends OTLP as http/protobuf, and not as {protocol}. Set "
            "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL=http/protobuf and "
            "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT, such as http://localhost:4318/v1/traces."
        )
    return settings


def without_otel(environment: Mapping[str, str]) -> dict[str, str]:
    """Return an environment without its `OTEL_*` variables.

    They may hold the collector's credentials, which only the projector needs.
    """
    return {name: value for name, value in environment.items() if not name.startswith(OTEL_PREFIX)}
