"""`relay planrelay join`, which takes a seat, and can write its MCP settings into a project."""

import re
import subprocess
from collections.abc import MutableMapping
from pathlib import Path
from typing import Annotated, Any

import tomlkit
from cyclopts import Parameter

from relay.arguments import current_folder
from relay_cli.commands.planrelay.arguments import planrelay_client
from relay_cli.flags import JsonFlag, Switch
from relay_cli.terminal import err, logger, plain_text, print_json, write_stdout
from relay_domain.agents.mcp_clients import find_client
from relay_domain.planrelay.instructions import SEAT_SERVER
from relay_harness.providers.registry import mcp_clients
from relay_host.files import read_json_object, read_text
from relay_proto import jsontext
from relay_proto.errors import InvalidRequest, InvalidSettings
from relay_proto.planrelay.seat_views import SeatAccess


async def join(
    code: Annotated[str, Parameter(name="CODE", help="The code from the invitation.")],
    /,
    *,
    client: str | None = None,
    install: Switch = False,
    replace: Switch = False,
    url: str | None = None,
    json: JsonFlag = False,
) -> None:
    """Redeem an invitation, and print or install the MCP settings of its seat.

    Parameters
    ----------
    client
        The agent's client: "Claude Code", Cursor, Codex, "Gemini CLI", OpenCode or "VS Code".
    install
        Add the settings to the client's file in the current folder, and keep that file out of git.
    replace
        With --install, overwrite the seat that the file holds.
    url
        The address of the stack that issued the invitation. By default RELAY_URL, or the local one.
    """
    # Check the file before the code is spent, so that an unusable file costs no invitation.
    file = ClientFile(client or "", replace) if install else None
    access = (await planrelay_client(None).join(code, client, url)).access
    is_installed = file is not None and file.add(access)
    if json:
        written = str(file.path) if file and is_installed else None
        print_json(access.model_dump(mode="json") | {"file": written})
        return
    err.print(
        plain_text(f"Joined Relay {access.relay_id} as {access.display_name} ({access.seat}).")
    )
    if file and is_installed:
        err.print(plain_text(f"Added the server {SEAT_SERVER!r} to {file.path}."))
    else:
        known = find_client(access.client, mcp_clients())
        err.print(f"Add this to {known.project_file if known else 'its MCP settings'}:")
        write_stdout(access.mcp_config)
        err.print("It holds the seat's token: do not commit it.")
    err.print(
        "Restart the client, and tell the agent: "
        "Call get_task on planrelay, and do what next_action says until the Relay has an outcome."
    )


class ClientFile:
    """An MCP client's settings file in the current folder, to which a seat can be added.

    The constructor refuses a file that cannot take the seat. Everything else in the file is kept.
    """

    def __init__(self, client: str, replace: bool) -> None:
        known = find_client(client, mcp_clients())
        if not known:
            names = ", ".join(choice.name for choice in mcp_clients())
            raise InvalidRequest(f"--install needs --client, with one of: {names}.")
        self._client = known
        self.path = current_folder() / known.project_file
        self._settings = _read_toml(self.path) if known.is_toml else _read_json(self.path)
        key = known.servers_key
        if not isinstance(self._settings.get(key, {}), MutableMapping):
            raise InvalidSettings(f"{key!r} in {self.path} must be a table of servers. Mend it.")
        if SEAT_SERVER in self._settings.get(key, {}) and not replace:
            raise InvalidRequest(
                f"{self.path} holds a seat already, as the server {SEAT_SERVER!r}. Join another "
                "seat in its own repository, or add --replace to give up the one that is there. "
                "Your code is not spent."
            )
        if _git(self.path.resolve(), "ls-files"):
            raise InvalidRequest(
                f"Git tracks {self.path}, so the seat's token would be committed. Leave --install "
                "out, and add what is printed to the client's own settings. Your code is not spent."
            )

    def add(self, access: SeatAccess) -> bool:
        """Write the seat's server into the file. If that fails, warn and return False."""
        key = self._client.servers_key
        entry = self._client.entry(access.mcp_url, access.token)
        if self._client.is_toml:
            text = _toml_with(self._settings, key, entry)
        else:
            self._settings.setdefault(key, {})[SEAT_SERVER] = entry
            text = jsontext.dump(self._settings, 2) + "\n"
        target = self.path.resolve()
        draft = target.with_name(f".{target.name}.relay")
        try:
            target.parent.mkdir(exist_ok=True)
            _hide_from_git(target)
            draft.touch(mode=0o600)
            draft.write_text(text, encoding="utf-8")
            draft.replace(target)
        except OSError as error:
            logger.warning("Cannot write %s: %s.", self.path, error.strerror)
            return False
        return True


def _git(file: Path, *words: str) -> str:
    """Run git on the file, in its folder. Return nothing outside a repository, or without git."""
    command = ["git", *words, file.name]
    try:
        result = subprocess.run(command, cwd=file.parent, capture_output=True, text=True)
    except OSError:
        return ""
    return "" if result.returncode else result.stdout


def _hide_from_git(file: Path) -> None:
    """Exclude the file in this clone, so that `git add --all` cannot commit the token."""
    found = _git(file, "rev-parse", "--git-path", "info/exclude", "--show-prefix", "--")
    if not found or _git(file, "check-ignore"):
        return
    exclude, prefix, *_ = found.split("\n")
    pattern = re.sub(r"[][*?\\]", r"\\\g<0>", f"/{prefix}{file.name}")
    excludes = file.parent / exclude
    excludes.parent.mkdir(exist_ok=True)
    with excludes.open("a", encoding="utf-8") as lines:
        lines.write(f"\n{pattern}\n")


def _toml_with(settings: dict[str, Any], key: str, entry: dict[str, Any]) -> str:
    """Return the settings as TOML, with the seat's server added.

    Beside dotted keys, a table with a header would swallow the keys that follow it. The server is
    then written as an inline table.
    """
    settings.setdefault(key, {})
    settings[key][SEAT_SERVER] = entry
    if tomlkit.parse(tomlkit.dumps(settings))[key][SEAT_SERVER] != entry:
        inline = tomlkit.inline_table()
        inline.update(entry)
        del settings[key][SEAT_SERVER]
        settings[key][SEAT_SERVER] = inline
    return tomlkit.dumps(settings)


def _read_json(path: Path) -> dict[str, Any]:
    """Read a JSON settings file. An empty file, as editors create it, holds no settings."""
    return {} if path.is_file() and not path.stat().st_size else read_json_object(path)


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomlkit.parse(read_text(path) if path.exists() else "")
    except ValueError as error:
        raise InvalidSettings(
            f"Cannot use {path}: {str(error).rstrip('.')}. Mend it, or leave --install out."
        ) from None
