"""A recording is published, so it must tell nothing of the machine that made it."""

import gzip
import re
import socket
import sys
from pathlib import Path

from pydantic import SecretStr

from relay_platform.postgres.vault import Vault
from tests.compat.recording.scene import IDENTITY

HEXADECIMAL, SEALED = re.compile(rb"\\\\x([0-9a-f]+)"), re.compile(rb"gAAAAA[\w=-]+")


def refuse_traces(stored, scratch):
    folders = (scratch, Path(__file__).parents[3], Path(sys.prefix), Path.home())
    traces = [re.escape(str(trace).encode()) for trace in (*folders, socket.gethostname())]
    for file in filter(Path.is_file, stored.rglob("*")):
        content = _in_plain_text(file)
        if found := re.search(rb"(?<![\w-])(%b)\b" % b"|".join(traces), content):
            around = content[max(found.start() - 200, 0) : found.end() + 80]
            sys.exit(f"{file.name} tells of this machine: {around!r}")


def _in_plain_text(file):
    content = gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
    vault = Vault(None, SecretStr(IDENTITY.secret_key))
    content = SEALED.sub(lambda found: vault.unseal(found[0].decode()), content)
    return HEXADECIMAL.sub(lambda found: bytes.fromhex(found[1].decode()), content)
