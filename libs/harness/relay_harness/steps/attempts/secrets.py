"""Recognises secret environment variables, and masks their values in output.

The output of steps and agents passes through here before anyone can read it. A secret is found
however the output is split into pieces, and is replaced by as many asterisks as it has bytes, so
that offsets into the output stay valid.
"""

import os
import re
from collections.abc import Mapping, Sequence
from io import BytesIO

STACK_SECRETS = frozenset(
    {
        "RELAY_DATABASE_URL",
        "RELAY_METRICS_TOKEN",
        "RELAY_NATS_URL",
        "RELAY_OWNER_TOKEN",
        "RELAY_SECRET_KEY",
        "RELAY_TOKEN",
    }
)
"""The stack's own credentials, which steps and agents must not inherit."""

_SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASSW|CREDENTIAL|^OTEL_.*HEADERS", re.IGNORECASE)
_SHORTEST_SECRET = 8
_URL_WITH_A_LOGIN = re.compile(r"://[^/\s]+@")


def is_credential(name: str, value: str) -> bool:
    """Return whether a variable looks like a secret, or like a URL that holds one."""
    return bool(secrets_in({name: value}) or _URL_WITH_A_LOGIN.search(value))


def secrets_in(env: Mapping[str, str]) -> list[bytes]:
    """Return the values to hide, each also as a terminal prints it, with CR LF for LF."""
    values = {os.fsencode(value) for name, value in env.items() if _SECRET_NAME.search(name)}
    secrets = {value for value in values if len(value) >= _SHORTEST_SECRET}
    return sorted(secrets | {secret.replace(b"\n", b"\r\n") for secret in secrets})


def mask_secrets(text: bytes, secrets: Sequence[bytes]) -> bytes:
    """Mask a complete text. Line breaks are ignored, because a screen wraps a long secret."""
    masker = StreamMasker([secret.replace(b"\n", b"") for secret in secrets])
    unbroken = BytesIO(masker.feed(text.replace(b"\n", b"")) + masker.finish())
    return b"\n".join(unbroken.read(len(line)) for line in text.split(b"\n"))


class StreamMasker:
    """Masks one stream that arrives in pieces.

    It holds back an ending that could be the start of a secret, until later bytes decide.
    """

    def __init__(self, secrets: Sequence[bytes]) -> None:
        self._secrets = [secret for secret in secrets if secret]
        self._held = b""
        self._held_masked = b""
        """The same bytes, with what is known so far masked: secrets may overlap."""

    def feed(self, piece: bytes) -> bytes:
        """Return the masked bytes that are safe to show."""
        plain = self._held + piece
        result = bytearray(self._held_masked + piece)
        undecided = len(plain)
        for secret in self._secrets:
            start = -1
            while (start := plain.find(secret, start + 1)) >= 0:
                result[start : start + len(secret)] = b"*" * len(secret)
            undecided = min(undecided, _unfinished_start(plain, secret))
        self._held = plain[undecided:]
        self._held_masked = bytes(result[undecided:])
        return bytes(result[:undecided])

    def finish(self) -> bytes:
        """Return what was held back. If it is long, the stream was cut off inside a secret."""
        rest = self._held_masked
        self._held = b""
        self._held_masked = b""
        return b"*" * len(rest) if len(rest) >= _SHORTEST_SECRET else rest


def _unfinished_start(data: bytes, secret: bytes) -> int:
    """Return where the longest ending that `secret` continues begins, or else the length."""
    start = max(len(data) - len(secret), -1)
    while (start := data.find(secret[0], start + 1)) >= 0:
        if secret.startswith(data[start:]):
            return start
    return len(data)
