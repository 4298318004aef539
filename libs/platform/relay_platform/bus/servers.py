"""Reads `RELAY_NATS_URL` and `RELAY_NATS_CA_FILE`, and recognises settings that can never work.

Services use this to connect, and the CLI to check an outside server before it starts a stack.
"""

import re
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import SplitResult, unquote, urlsplit

import nats.errors

from relay_proto.errors import InvalidSettings
from relay_proto.limits import MIB

_COMMA_BEFORE_SCHEME = re.compile(r",(?=\s*\w+://)")
"""Separates whole URLs. Any other comma before an `@` is part of a password."""


@dataclass(frozen=True)
class NatsServers:
    """The addresses, the credentials and the TLS settings for a NATS server or cluster."""

    addresses: list[str]
    login: dict[str, str] = field(repr=False)
    """The credentials for every server, whether it was listed or is discovered later."""
    tls: ssl.SSLContext | None

    @staticmethod
    def of(urls: str, ca_file: Path | None = None) -> "NatsServers":
        """Parse a list of URLs with commas between them, or raise `InvalidSettings`."""
        servers = [
            server for url in _COMMA_BEFORE_SCHEME.split(urls) for server in _servers_in(url)
        ]
        logins = {(server.username, server.password) for server in servers if server.username}
        if len(logins) > 1:
            raise InvalidSettings(
                "RELAY_NATS_URL has different credentials for its servers. Give them once."
            )
        wants_tls = ca_file or any(server.scheme == "tls" for server in servers)
        return NatsServers(
            [f"{server.scheme}://{server.netloc.rpartition('@')[2]}" for server in servers],
            _login(*logins.pop()) if logins else {},
            _tls_context(ca_file) if wants_tls else None,
        )

    @property
    def options(self) -> dict[str, Any]:
        """The arguments for nats-py's `connect`."""
        return {"servers": self.addresses, "tls": self.tls, **self.login}


def as_settings_error(error: BaseException) -> InvalidSettings | None:
    """Return the error to report if no waiting will mend a failure to connect, or else None."""
    if isinstance(error, ssl.SSLCertVerificationError):
        return InvalidSettings(
            f"The certificate of NATS is not trusted: {error.verify_message.rstrip('.')}. "
            "Check RELAY_NATS_CA_FILE, and the host's name in RELAY_NATS_URL."
        )
    if isinstance(error, nats.errors.SecureConnWantedError):
        return InvalidSettings(
            "NATS does not offer TLS. Turn it on there, or else use nats:// in RELAY_NATS_URL "
            "and unset RELAY_NATS_CA_FILE."
        )
    if "authorization violation" in str(error).lower():
        return InvalidSettings("NATS refuses the credentials in RELAY_NATS_URL. Correct them.")
    return None


def require_payload(max_payload: int) -> None:
    """Refuse a server whose `max_payload` is under 1 MiB.

    That server would refuse a large message in a way that looks like an outage, for ever.
    """
    if max_payload < MIB:
        raise InvalidSettings(
            f"The server in RELAY_NATS_URL takes messages of up to {max_payload:,} bytes, and "
            f"Relay needs {MIB:,}. Set its max_payload to 1MB, which is the default."
        )


def _servers_in(url: str) -> list[SplitResult]:
    """Split a URL that lists several hosts, which share its scheme and its credentials."""
    scheme, _, rest = url.strip().rpartition("://")
    login, at, hosts = rest.rpartition("@")
    return [
        _parse_server(f"{scheme or 'nats'}://{login}{at}{host.strip()}")
        for host in hosts.split(",")
    ]


def _parse_server(url: str) -> SplitResult:
    try:
        server = urlsplit(url)
        is_valid = server.hostname and server.port != 0 and "@" not in "".join(server[2:])
    except ValueError:  # The error's message may quote a piece of the password.
        is_valid = False
    if not is_valid or server.scheme not in ("nats", "tls"):
        raise InvalidSettings(
            "Cannot read RELAY_NATS_URL. Write nats://user:password@host:4222, or tls://, with "
            "commas between servers and the password percent-encoded."
        )
    return server


def _login(user: str, password: str | None) -> dict[str, str]:
    if password is None:
        return {"token": unquote(user)}
    return {"user": unquote(user), "password": unquote(password)}


def _tls_context(ca_file: Path | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        reason = "it holds no certificate" if isinstance(error, ssl.SSLError) else error.strerror
        raise InvalidSettings(
            f"Cannot use {ca_file} (RELAY_NATS_CA_FILE): {reason}. Name a PEM file of certificates."
        ) from None
