"""What every service reads from its environment. No secret has a default."""

from pydantic import Field, PositiveFloat, SecretStr
from pydantic_settings import BaseSettings, SettingsConfigDict


class ServiceSettings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="RELAY_", frozen=True)

    database_url: SecretStr
    nats_url: SecretStr
    host: str = "127.0.0.1"
    port: int = Field(ge=0, le=65535)
    lease_seconds: PositiveFloat = 6
    """A spawner renews its lease three times in this span."""
    metrics_token: SecretStr | None = Field(default=None, min_length=16)
    """Opens `/metrics`, and nothing else."""


class SecretSettings(ServiceSettings):
    """For the services that handle callers' environments."""

    secret_key: SecretStr = Field(min_length=32)
