"""What is kept of each release. A folder is never rewritten once its version is tagged."""

import gzip
import json
import re
from dataclasses import dataclass
from pathlib import Path

from relay_proto import __version__

FOLDER = Path(__file__).parent / "released"


@dataclass(frozen=True)
class Release:
    version: str

    def __str__(self):
        return self.version

    @property
    def folder(self):
        return FOLDER / self.version

    def surface_file(self, part):
        return self.folder / "surface" / f"{part}.json"

    @property
    def stored(self):
        return self.folder / "stored"

    def read(self, name):
        content = (self.stored / name).read_bytes()
        return gzip.decompress(content) if name.endswith(".gz") else content

    def json(self, name):
        return json.loads(self.read(name))

    def log(self):
        """The rows of the dump's `events` table, as text."""
        table = r"^COPY public\.events \((.*?)\) FROM stdin;\n(.*?)^\\\.$"
        columns, rows = re.search(
            table, self.read("database.sql.gz").decode(), re.M | re.S
        ).groups()
        names = columns.replace('"', "").split(", ")
        return [dict(zip(names, row.split("\t"), strict=True)) for row in rows.splitlines()]


CURRENT = Release(__version__)
RELEASES = [Release(folder.name) for folder in sorted(FOLDER.glob("[0-9]*"))]
