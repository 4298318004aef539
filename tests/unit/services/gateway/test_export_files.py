"""What is refused of an export, and what an import makes of its loose ends."""

import gzip
from contextlib import suppress
from datetime import UTC, datetime
from io import BytesIO

import pytest

from relay_gateway.workspaces.export_validator import ExportValidator
from relay_gateway.workspaces.interrupted_work import InterruptedWork
from relay_proto.errors import InvalidArchive
from relay_proto.workspaces.export_format import (
    FORMAT,
    BlobHead,
    EventHead,
    ExportHeader,
    ExportReader,
    ExportRecord,
    ExportWriter,
    StreamHead,
)

NOW = datetime(2026, 1, 1, tzinfo=UTC)
HEADER = ExportHeader(
    format=FORMAT, version=1, release="9.0", workspace="shop", position=2, time=NOW
)


def stream(version, key="run/a"):
    return ExportRecord(StreamHead(stream=key, version=version, closed=False, resting=True))


def event(version, kind="relay.run.paused", data=b"{}", key="run/a", schema_version=1):
    who = {"time": NOW, "command_id": "c", "actor": "owner", "traceparent": ""}
    what = {"type": kind, "schema_version": schema_version, "size": len(data)}
    return ExportRecord(EventHead(stream=key, version=version, **what, **who), data)


def file_of(*records):
    writer = ExportWriter(HEADER)
    for record in records:
        writer.add(record)
    return writer.finish()


def inspected(content):
    reader = ExportReader(BytesIO(content))
    validator, records = ExportValidator(reader.header), list(reader)
    for record in records:
        validator.check(record)
    validator.finish()
    return records


RECORDS = [stream(2), event(1), event(2, data=b"{\n}")]
WHOLE = file_of(*RECORDS)


def test_a_file_gives_back_its_records():
    assert inspected(WHOLE) == RECORDS


def test_a_file_that_is_cut_anywhere_is_refused():
    plain = gzip.decompress(WHOLE)
    cuts = [WHOLE[:at] for at in range(len(WHOLE))]
    for cut in cuts + [gzip.compress(plain[:at]) for at in range(len(plain) - 1)]:
        with pytest.raises(InvalidArchive, match=r"cut off|not an export"):
            inspected(cut)


def test_no_changed_byte_changes_what_is_imported():
    for at in range(len(WHOLE)):
        with suppress(InvalidArchive):  # Some of gzip's own header means nothing.
            assert inspected(WHOLE[:at] + bytes([WHOLE[at] ^ 4]) + WHOLE[at + 1 :]) == RECORDS


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"SQLite format 3\0", "not an export"),
        (gzip.compress(b"[]\n"), "not an export"),
        (gzip.compress(b'{"format":"relay-export","version":2,"release":"9.0"}\n'), "9.0: its f"),
        (WHOLE + WHOLE, "more follows its end"),
        (file_of(stream(1), event(1, "relay.run.teleported")), "later release, 9.0"),
        (file_of(stream(1), event(1, schema_version=9)), "cannot read relay.run.paused v9"),
        (file_of(stream(1), event(1, "relay.run.ended")), "is no relay.run.ended"),
        (file_of(stream(2), event(1)), "do not add up"),
        (file_of(stream(2), event(1), event(1)), "do not add up"),
        (file_of(event(1)), "do not add up"),
        (file_of(event(1), stream(1)), "out of order"),
        (file_of(stream(1), stream(1)), "out of order"),
        (file_of(stream(1, "token/a"), event(1, key="token/a")), "which no export holds"),
        (file_of(ExportRecord(BlobHead(sha256="0" * 64, last=True, size=1), b"x")), "that hash"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_the_cause(content, cause):
    with pytest.raises(InvalidArchive, match=cause):
        inspected(content)


def test_an_autopilot_that_was_flying_is_stopped():
    records = [stream(1, "autopilot/a"), event(1, "relay.autopilot.seated", key="autopilot/a")]
    interrupted = InterruptedWork(HEADER)
    for record in records:
        interrupted.note(record, None)

    row, *events = (head for head, _ in interrupted.rewrite(records))

    assert (row.version, row.closed) == (3, True)
    assert [(head.version, head.type) for head in events[1:]] == [
        (2, "relay.autopilot.stopping"),
        (3, "relay.autopilot.stopped"),
    ]
