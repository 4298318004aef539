"""Outcomes outlive their spawner's process."""

import shutil
from contextlib import closing

import pytest

from relay_proto.content import Content
from relay_proto.errors import InvalidSettings
from relay_proto.runs.values import AttemptOutcome
from relay_spawner.runs import spool as spool_module
from relay_spawner.runs.spool import Spool, SpoolEntry


@pytest.fixture(autouse=True)
def synced(monkeypatch):
    """The paths that were synced. No test here can see a real sync, and it is slow."""
    paths = []
    monkeypatch.setattr(spool_module, "_sync", paths.append)
    return paths


def entry(step, status="succeeded", artifact=None):
    outcome = AttemptOutcome(status=status, artifact=artifact and Content.blob_of(artifact))
    return SpoolEntry(
        run_id="r", step=step, attempt=1, workspace="w", traceparent="", outcome=outcome
    )


def life(folder, *entries, settles=()):
    """One life of a spawner. Gives what it found waiting."""
    with closing(Spool(folder)) as spool:
        found = spool.pending
        for each in entries:
            spool.put(each)
        for each in settles:
            spool.remove(each)
    return found


def blobs(folder):
    return sorted(path.read_bytes() for path in (folder / "blobs").iterdir())


def test_the_next_life_finds_the_latest_of_what_was_not_settled(tmp_path):
    life(tmp_path, entry("a", "lost"), entry("a"), entry("b"), settles=[entry("b")])

    assert life(tmp_path) == [entry("a")]


def test_an_outcome_is_in_the_file_as_soon_as_it_is_put(tmp_path):
    with closing(Spool(tmp_path / "live")) as spool:
        spool.put(entry("a", artifact=b"bytes"))
        shutil.copytree(tmp_path / "live", tmp_path / "killed")

    assert life(tmp_path / "killed") == [entry("a", artifact=b"bytes")]


def test_a_torn_line_spoils_neither_the_last_nor_the_next(tmp_path):
    life(tmp_path, entry("a"), entry("é"))
    path = tmp_path / "outcomes.jsonl"
    path.write_bytes(path.read_bytes().partition("é".encode()[1:])[0])

    assert life(tmp_path, entry("c")) == [entry("a")]
    assert life(tmp_path) == [entry("a"), entry("c")]


def test_a_blob_stays_for_as_long_as_an_outcome_names_it(tmp_path):
    one, two = entry("a", artifact=b"shared"), entry("b", artifact=b"shared")
    life(tmp_path, entry("a", artifact=b"draft"), one, two, settles=[one])
    assert blobs(tmp_path) == [b"shared"]

    [found] = life(tmp_path, settles=[two])

    assert found.outcome.artifact.data == b"shared"
    assert blobs(tmp_path) == []


def test_an_outcome_whose_blob_is_torn_is_not_reported(tmp_path):
    life(tmp_path, entry("a", artifact=b"whole"), entry("b"))
    next((tmp_path / "blobs").iterdir()).write_bytes(b"who")

    assert life(tmp_path) == [entry("b")]
    assert blobs(tmp_path) == []


@pytest.mark.parametrize(("lives", "each"), [(1, 40), (40, 1)], ids=["one life", "short lives"])
def test_compaction_keeps_the_file_small_and_loses_nothing(tmp_path, monkeypatch, lives, each):
    monkeypatch.setattr(spool_module, "COMPACT_AFTER_BYTES", 1000)
    life(tmp_path, entry("first"))
    done = [entry("done")] * each
    for _ in range(lives):
        life(tmp_path, *done, settles=done)
    life(tmp_path, entry("last"))

    assert (tmp_path / "outcomes.jsonl").stat().st_size < 1500
    assert life(tmp_path) == [entry("first"), entry("last")]


def test_a_sync_covers_the_files_and_the_folders_that_name_them(tmp_path, synced):
    life(tmp_path, entry("a", artifact=b"bytes"))

    assert set(synced) == {tmp_path, *tmp_path.rglob("*")} - {tmp_path / "lock"}


def test_an_outcome_that_cannot_be_written_is_still_pending(tmp_path):
    with closing(Spool(tmp_path)) as spool:
        (tmp_path / "blobs").rmdir()
        spool.put(entry("a", artifact=b"bytes"))
        (tmp_path / "blobs").mkdir()

        assert spool.pending == [entry("a", artifact=b"bytes")]


def test_a_spool_has_one_owner_at_a_time(tmp_path):
    with closing(Spool(tmp_path)) as first:
        first.put(entry("a"))
        with pytest.raises(InvalidSettings, match="Another spawner uses"):
            Spool(tmp_path)

    assert life(tmp_path) == [entry("a")]


def test_a_folder_that_cannot_be_used_names_its_setting(tmp_path):
    (tmp_path / "file").touch()

    with pytest.raises(InvalidSettings, match="RELAY_SPOOL_DIR"):
        Spool(tmp_path / "file")
