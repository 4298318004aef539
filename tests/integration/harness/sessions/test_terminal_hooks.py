import asyncio
import json
import subprocess

import pytest

from relay_harness.sessions.pty.cli_events import HookReceiver


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "an agent's $folder"


def send(hooks, payload):
    """As a CLI does it, through a shell, here with no PATH of use."""
    options = {"input": payload, "capture_output": True, "env": {"PATH": "/nowhere"}}
    ran = subprocess.run(hooks.command, shell=True, **options)
    assert (ran.returncode, ran.stdout, ran.stderr) == (0, b"", b"")


async def test_payloads_come_in_order_from_stdin_or_the_last_argument(folder):
    got = asyncio.Queue()
    with HookReceiver(folder, got.put_nowait) as hooks:
        send(hooks, b'{"n": 1}')
        subprocess.run([*hooks.argv, "other", r'{"n": "%s\n$x"}'], check=True)
        assert [await got.get(), await got.get()] == [{"n": 1}, {"n": "%s\n$x"}]
    assert {path.name for path in (folder / "hooks").iterdir()} == {"names", "send"}


async def test_large_payloads_sent_at_once_do_not_mix(folder):
    payloads, got = [{"text": letter * 500_000} for letter in "abcdefgh"], []
    with HookReceiver(folder, got.append) as hooks:
        await asyncio.gather(
            *(asyncio.to_thread(send, hooks, json.dumps(one).encode()) for one in payloads)
        )
    assert sorted(got, key=lambda payload: payload["text"]) == payloads


async def test_a_payload_that_is_no_object_or_cannot_be_handled_loses_no_other(folder):
    got, errors = [], []
    asyncio.get_running_loop().set_exception_handler(lambda _, told: errors.append(told))
    with HookReceiver(folder, lambda payload: got.append(payload["n"])) as hooks:
        for payload in (b"{", b"[]", b"{}", b'{"n": "\xff"}'):
            send(hooks, payload)
    assert got == ["\ufffd"]
    assert [type(told["exception"]) for told in errors] == [KeyError]


async def test_a_hook_that_fires_after_its_session_neither_hangs_nor_reaches_the_next(folder):
    got = []
    with HookReceiver(folder, got.append) as hooks:
        pass
    send(hooks, b'{"life": 1}')
    hooks.catch_up()
    with HookReceiver(folder, got.append) as hooks:
        send(hooks, b'{"life": 2}')
    assert got == [{"life": 2}]
