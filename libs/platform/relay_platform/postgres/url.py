"""Reads `RELAY_DATABASE_URL` as libpq would, so that a hosted provider's URL works unchanged.

asyncpg sends every parameter that it does not know to the server, which refuses the connection. So
each parameter is sorted here. A parameter that protects the connection is honoured or refused, and
never dropped.
"""

import os
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

from relay_proto.errors import InvalidSettings

FILE_PARAMETERS = ("sslrootcert", "sslcert", "sslkey", "sslcrl")
SYSTEM_AUTHORITIES = "system"
"""The value of `sslrootcert` that names no file."""
DEFAULT_CONNECT_SECONDS = 5

_READ_BY_ASYNCPG = {
    *("host", "port", "dbname", "database", "user", "password", "passfile", "service"),
    *("sslmode", "sslpassword", "sslnegotiation", *FILE_PARAMETERS),
    *("ssl_min_protocol_version", "ssl_max_protocol_version"),
    *("target_session_attrs", "krbsrvname", "gsslib", "options"),
}
_READ_HERE = {"channel_binding", "connect_timeout", "ssl", "requiressl"}
_NOT_NEEDED = {
    # Every statement has a timeout, and an idle connection is closed within a minute.
    *("keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count"),
    "tcp_user_timeout",
    # Relay names its own connections, speaks UTF-8, and writes to one primary.
    *("application_name", "fallback_application_name", "client_encoding", "load_balance_hosts"),
    *("sslcompression", "max_protocol_version"),
}
_SUPPORTED_VALUES: dict[str, tuple[str, ...]] = {
    "gssencmode": ("disable", "prefer"),
    "gssdelegation": ("0",),
    "sslsni": ("1",),
    "sslcertmode": ("allow",),
    "min_protocol_version": ("3.0",),
    **dict.fromkeys(("require_auth", "requirepeer", "sslcrldir", "hostaddr", "replication"), ()),
}
"""Parameters that asyncpg lacks, each with the values that ask for no more than it does anyway."""
_VARIABLES = {
    "channel_binding": "PGCHANNELBINDING",
    "connect_timeout": "PGCONNECT_TIMEOUT",
    "gssencmode": "PGGSSENCMODE",
    "require_auth": "PGREQUIREAUTH",
    **{
        name: "PG" + name.upper().replace("_", "")
        for name in ("sslmode", "ssl_min_protocol_version", "ssl_max_protocol_version")
    },
    **{name: f"PG{name.upper()}" for name in FILE_PARAMETERS},
}
"""The environment variables in which libpq looks for what a URL leaves out."""


class ChannelBindingFailed(ConnectionError):
    """The server did not prove itself, and has been sent no password."""


@dataclass(frozen=True)
class Login:
    """Where to connect, and as whom."""

    host: str
    port: int
    user: str
    database: str
    password: str = field(repr=False)


@dataclass(frozen=True)
class DatabaseUrl:
    """A Postgres URL, with its parameters sorted by who reads them."""

    base: str = field(repr=False)
    """The URL without its query."""
    parameters: dict[str, str] = field(repr=False)
    """The parameters that asyncpg reads."""
    server_settings: dict[str, str]
    """The parameters that libpq does not know, such as `search_path`."""
    connect_seconds: float | None
    binds_channel: bool
    """Whether the URL has `channel_binding=require`."""

    @staticmethod
    def parse(url: str) -> "DatabaseUrl":
        """Sort the URL's parameters, and refuse one that Relay cannot honour."""
        base, _, query = url.partition("?")
        given = {name: value for name, key in _VARIABLES.items() if (value := os.environ.get(key))}
        given |= dict(parse_qsl(query))
        _check_supported(given)
        _check_files(given)
        parameters = {name: value for name, value in given.items() if name in _READ_BY_ASYNCPG}
        if sslmode := _sslmode(given):
            parameters["sslmode"] = sslmode
        known = _READ_BY_ASYNCPG | _READ_HERE | _NOT_NEEDED | _SUPPORTED_VALUES.keys()
        return DatabaseUrl(
            base=base,
            parameters=parameters,
            server_settings={name: value for name, value in given.items() if name not in known},
            connect_seconds=_connect_seconds(given),
            binds_channel=given.get("channel_binding") == "require",
        )

    @property
    def dsn(self) -> str:
        """The URL to give to asyncpg."""
        query = urlencode(self.parameters, quote_via=quote)
        return f"{self.base}?{query}" if query else self.base

    @property
    def trusts_system(self) -> bool:
        """Whether the server's certificate is checked against the system's authorities."""
        return self.parameters.get("sslrootcert") == SYSTEM_AUTHORITIES

    def login(self) -> Login:
        """Return where and as whom to log in, for channel binding, which asyncpg does not do."""
        parts = urlsplit(self.base)
        host = parts.hostname or self.parameters.get("host", "")
        user = unquote(parts.username or "") or self.parameters.get("user")
        password = unquote(parts.password or "") or self.parameters.get("password")
        password = password or os.environ.get("PGPASSWORD")
        if not (host and user and password) or "," in parts.netloc.rpartition("@")[2] + host:
            raise _refusal("channel_binding=require needs one host, a user and a password there.")
        return Login(
            host=host,
            port=parts.port or int(self.parameters.get("port", 5432)),
            user=user,
            database=unquote(parts.path.removeprefix("/")) or self.parameters.get("dbname", user),
            password=password,
        )

    def tls_context(self, pinned: bytes | None = None) -> ssl.SSLContext:
        """Build the TLS settings that the URL asks for, for the cases that asyncpg lacks.

        With `pinned`, a certificate in DER that has passed those checks, trust only that one.
        """
        parameters = self.parameters
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.set_alpn_protocols(["postgresql"])
        context.check_hostname = parameters["sslmode"] == "verify-full"
        if pinned:
            context.load_verify_locations(cadata=pinned)
            context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        else:
            self._load_authorities(context)
        if certificate := parameters.get("sslcert"):
            password = parameters.get("sslpassword", "")
            context.load_cert_chain(certificate, parameters.get("sslkey"), lambda: password)
        if lowest := parameters.get("ssl_min_protocol_version"):
            context.minimum_version = _tls_version(lowest)
        if highest := parameters.get("ssl_max_protocol_version"):
            context.maximum_version = _tls_version(highest)
        return context

    def _load_authorities(self, context: ssl.SSLContext) -> None:
        if self.trusts_system:
            context.load_default_certs()
        elif file := self.parameters.get("sslrootcert"):
            context.load_verify_locations(file)
        elif self.parameters["sslmode"] == "require":
            context.verify_mode = ssl.CERT_NONE
        else:
            raise _refusal("that sslmode needs sslrootcert=FILE, or sslrootcert=system.")
        if revoked := self.parameters.get("sslcrl"):
            context.load_verify_locations(revoked)
            context.verify_flags |= ssl.VERIFY_CRL_CHECK_CHAIN


def _sslmode(given: dict[str, str]) -> str | None:
    """Return the mode that the parameters amount to. Any that needs TLS makes TLS required."""
    sslmode = given.get("sslmode")
    if given.get("sslrootcert") == SYSTEM_AUTHORITIES:
        if sslmode not in (None, "verify-full"):
            raise _refusal("sslrootcert=system needs sslmode=verify-full.")
        return "verify-full"
    needs_tls = (
        given.get("channel_binding") == "require"
        or given.get("ssl") == "true"
        or given.get("requiressl") == "1"
    )
    if needs_tls and sslmode == "disable":
        raise _refusal("it asks for TLS, and has sslmode=disable. Remove that.")
    if needs_tls and sslmode in (None, "allow", "prefer"):
        return "require"
    # In its default mode, asyncpg would not look at the authorities.
    return sslmode or ("require" if "sslrootcert" in given else None)


def _connect_seconds(given: dict[str, str]) -> float | None:
    try:
        seconds = int(given.get("connect_timeout", DEFAULT_CONNECT_SECONDS))
    except ValueError:
        raise _refusal("connect_timeout takes a whole number of seconds.") from None
    return seconds if seconds > 0 else None


def _check_supported(given: dict[str, str]) -> None:
    supported = _SUPPORTED_VALUES | {
        "channel_binding": ("disable", "prefer", "require"),
        "ssl": ("true",),
        "requiressl": ("0", "1"),
    }
    for name, values in supported.items():
        if name in given and given[name] not in values:
            advice = f"Use {' or '.join(values)}." if values else "Remove it."
            raise _refusal(f"Relay cannot honour {name}={given[name]}. {advice}")


def _check_files(given: dict[str, str]) -> None:
    """Refuse a file that cannot be read, since asyncpg's `OSError` would look like an outage."""
    for name in FILE_PARAMETERS:
        if (file := given.get(name)) in (None, SYSTEM_AUTHORITIES):
            continue
        try:
            if name == "sslrootcert":
                ssl.create_default_context(cafile=file)
            else:
                Path(given[name]).read_bytes()
        except OSError as error:
            reason = (
                "it holds no certificate" if isinstance(error, ssl.SSLError) else error.strerror
            )
            raise InvalidSettings(
                f"Cannot use {file} ({name} in RELAY_DATABASE_URL): {reason}. Name a PEM file."
            ) from None


def _tls_version(name: str) -> ssl.TLSVersion:
    try:
        return ssl.TLSVersion[name.replace(".", "_")]
    except KeyError:
        raise _refusal(f"there is no TLS version {name}. Use TLSv1.2 or TLSv1.3.") from None


def _refusal(reason: str) -> InvalidSettings:
    return InvalidSettings(f"Cannot use RELAY_DATABASE_URL: {reason}")
