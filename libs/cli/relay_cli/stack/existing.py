"""Reads from the environment which existing servers a stack should use in place of private ones."""

import os
import re
from pathlib import Path
from typing import TypedDict
from urllib.parse import quote, unquote_plus

from relay_platform.postgres.url import FILE_PARAMETERS, SYSTEM_AUTHORITIES

_FILE_IN_URL = re.compile(rf"([?&](?:{'|'.join(FILE_PARAMETERS)})=)([^&]+)")


class ExistingServers(TypedDict):
    """The settings for existing servers, under the names that a stack's plan has for them."""

    database_url: str | None
    nats_url: str | None
    nats_ca_file: str | None
    nats_replicas: str | None


def existing_servers() -> ExistingServers:
    """Return the servers that the environment names, with every file's path made absolute.

    The services run in another folder than the caller, so a relative path would miss its file.
    """
    url = os.environ.get("RELAY_DATABASE_URL")
    ca_file = os.environ.get("RELAY_NATS_CA_FILE")
    return ExistingServers(
        database_url=url and _FILE_IN_URL.sub(_with_absolute_path, url),
        nats_url=os.environ.get("RELAY_NATS_URL"),
        nats_ca_file=ca_file and str(Path(ca_file).absolute()),
        nats_replicas=os.environ.get("RELAY_NATS_REPLICAS"),
    )


def _with_absolute_path(parameter: re.Match[str]) -> str:
    prefix, value = parameter.groups()
    if value == SYSTEM_AUTHORITIES:
        return prefix + value
    return prefix + quote(os.fsencode(Path(unquote_plus(value)).absolute()))
