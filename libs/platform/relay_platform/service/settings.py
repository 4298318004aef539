"""What every service reads from its environment. No secret has a default."""

from pydantic import Field, FilePath, NonNegativeFloat, PositiveFloat, SecretStr
from pydantic_settings import BaseSettings, SettingsConfigDict

DRAIN_SECONDS = 25


class ServiceSettings(BaseSettings):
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
    """Of the probes and the metrics, and for the gateway of all else too."""
    lease_seconds: PositiveFloat = 6
    """How long a silent spawner keeps its work. It renews its lease three times in this span."""
    drain_seconds: NonNegativeFloat = DRAIN_SECONDS
    """How long a service may take, after SIGTERM, to finish what it has. A spawner takes up to 5
    more to end what is left."""
    metrics_token: SecretStr | None = Field(default=None, min_length=16)
    """Opens `/metrics`, and nothing else."""


class SecretSettings(ServiceSettings):
    """For the services that handle callers' environments."""

    secret_key: SecretStr = Field(min_length=32)
    """Encrypts callers' environments, and signs agents' tokens. The same for every service."""
