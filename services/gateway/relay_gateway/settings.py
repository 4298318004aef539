"""The settings that a gateway reads from its environment."""

from pydantic import AnyHttpUrl, Field, SecretStr

from relay_platform.service.settings import SecretSettings


class GatewaySettings(SecretSettings):
    """The gateway's own settings, added to those of every service that handles secrets."""

    owner_token: SecretStr = Field(min_length=16)
    """The stack's own token. It opens every workspace."""
    public_url: AnyHttpUrl | None = None
    """The gateway's address in links, behind a proxy. Its host is allowed. By default, the
    request's."""
    allowed_hosts: str = "localhost,127.0.0.1,::1"
    """The host names under which the gateway may be reached, separated by commas."""
