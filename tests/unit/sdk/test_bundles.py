import os
import zipfile
from io import BytesIO

import pytest

from relay import FlowDefinitionError, LimitExceeded
from relay.runs.bundles import zip_folder


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def packed(folder, **options):
    members = zipfile.ZipFile(BytesIO(zip_folder(folder, **options))).infolist()
    return {
        m.filename: m.external_attr >> 16 & 0o777 for m in members if "ignore" not in m.filename
    }


def test_git_and_env_files_are_never_packed(tmp_path):
    never = dict.fromkeys([".git/config", ".env", "sub/.env.local", "__pycache__/a.pyc"], "")
    assert list(packed(write(tmp_path, {**never, ".relayignore": "!.env", "a": ""}))) == ["a"]


def test_both_ignore_files_count_and_relays_has_the_last_word(tmp_path):
    files = dict.fromkeys(["a.log", "keep.log", "data/big", "sub/x", "sub/y"], "")
    rules = {".gitignore": "*.log", ".relayignore": "data/\n!keep.log", "sub/.gitignore": "/x"}
    assert list(packed(write(tmp_path, files | rules))) == ["keep.log", "sub/y"]


def test_the_repositorys_rules_count_unless_they_ignore_the_whole_flow(tmp_path):
    write(tmp_path, {".git/HEAD": "", ".gitignore": "*.log", "f/a.log": "", "f/a": ""})
    assert list(packed(tmp_path / "f")) == ["a"]
    write(tmp_path, {".gitignore": "f/"})
    assert list(packed(tmp_path / "f")) == ["a", "a.log"]


def test_replies_are_packed_even_if_they_are_ignored(tmp_path):
    assert list(packed(write(tmp_path, {".gitignore": "*", "replies.json": ""}))) == [
        "replies.json"
    ]


def test_agent_files_and_skills_are_packed_even_if_claudes_folder_is_ignored(tmp_path):
    kept = [".claude/agents/review/security.md", ".claude/skills/style/SKILL.md"]
    files = dict.fromkeys([*kept, ".claude/settings.local.json", ".claude/skills/style/big"], "")
    assert list(packed(write(tmp_path, {**files, ".gitignore": ".claude/"}))) == kept


def test_a_bom_crlf_and_accents_in_an_ignore_file_change_nothing(tmp_path):
    files = {".relayignore": "\ufeffcafé\r\nb\r\n", "café": "", "b": "", "c": ""}
    assert list(packed(write(tmp_path, files))) == ["c"]


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_a_relayignore_in_another_encoding_is_refused_and_not_misread(tmp_path, encoding):
    with pytest.raises(FlowDefinitionError, match=r"\.relayignore .*Save it as UTF-8"):
        zip_folder(write(tmp_path, {".relayignore": "café\n".encode(encoding)}))


def test_only_the_run_bit_is_kept_so_the_same_files_give_the_same_bytes(tmp_path):
    write(tmp_path, {"tool": "", "note": ""})
    (tmp_path / "tool").chmod(0o700)
    before = zip_folder(tmp_path)
    os.utime(tmp_path / "note", (1e9, 1e9))
    assert zip_folder(tmp_path) == before
    assert packed(tmp_path) == {"note": 0o644, "tool": 0o755}


def test_loops_dead_links_pipes_and_relays_home_are_passed_over(tmp_path):
    write(tmp_path, {"a": "", "home/token": ""})
    (tmp_path / "loop").symlink_to(tmp_path)
    (tmp_path / "dead").symlink_to("nowhere")
    os.mkfifo(tmp_path / "pipe")
    assert list(packed(tmp_path, without=[tmp_path / "home"])) == ["a"]


def test_a_folder_may_be_as_big_as_the_limit_and_no_bigger(tmp_path, set_limits):
    size = len(zip_folder(write(tmp_path, {"big": "x" * 1000})))
    set_limits(bundle_bytes=size)
    assert len(zip_folder(tmp_path)) == size
    set_limits(bundle_bytes=size - 1)
    with pytest.raises(LimitExceeded, match=r"With big, .*RELAY_MAX_BUNDLE_BYTES.*relayignore"):
        zip_folder(tmp_path)


@pytest.mark.parametrize(
    ("saved", "stored"),
    [
        (b"#!/bin/sh\r\necho \xc3\xa9\r\n", b"#!/bin/sh\necho \xc3\xa9\n"),
        (b"\xef\xbb\xbf#!/bin/sh\r\nls\r\n", b"#!/bin/sh\nls\n"),
        (b"\xef\xbb\xbf#!/bin/sh\nls\n", b"#!/bin/sh\nls\n"),
        (b"#!/bin/sh\nexit\n\0\r\n", b"#!/bin/sh\nexit\n\0\r\n"),
        (b"\xef\xbb\xbfa,b\r\n", b"\xef\xbb\xbfa,b\r\n"),
    ],
)
def test_a_script_from_windows_is_made_to_run_and_no_other_file_changes(tmp_path, saved, stored):
    archive = zipfile.ZipFile(BytesIO(zip_folder(write(tmp_path, {"file": saved}))))
    assert archive.read("file") == stored


@pytest.mark.parametrize(("listed", "named"), [("cl\xe9", "cle\u0301"), ("cle\u0301", "cl\xe9")])
def test_an_accent_is_ignored_in_either_of_its_spellings(tmp_path, listed, named):
    write(tmp_path, {".relayignore": listed, named: "secret", "flow.py": ""})
    assert list(packed(tmp_path)) == ["flow.py"]


def test_a_file_whose_name_is_not_utf_8_is_named(tmp_path):
    write(tmp_path, {os.fsdecode(b"caf\xe9.txt"): ""})
    with pytest.raises(FlowDefinitionError, match=r"the name 'caf.*txt' is not UTF-8"):
        zip_folder(tmp_path)
