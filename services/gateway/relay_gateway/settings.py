"""What a gateway reads from its environment."""

from pydantic import AnyHttpUrl, Field, SecretStr

from relay_platform.service.settings import SecretSettings


class GatewaySettings(SecretSettings):
    owner_token: SecretStr = Field(min_length=16)
    """The stack's own token. It opens every workspace."""
    public_url: AnyHttpUrl | None = None
    """Its address in links, behind a proxy. That host is allowed. By default, the request's."""
    allowed_hosts: str = "localhost,127.0.0.1,::1"
    """The names under which it may be reached, with commas between them."""
