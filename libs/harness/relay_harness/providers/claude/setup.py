"""Writes the settings and the system prompt that Claude starts with, for steps and agents.

They go in files because an argument holds at most 128 KiB, and every user of the host can read it.
"""

import json
import shlex
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from relay_harness.providers.base import Host
from relay_harness.providers.claude import instructions, permissions
from relay_harness.providers.claude.billing import NO_METERED_SWITCHES
from relay_harness.providers.claude.settings import (
    SettingsFile,
    SettingsFiles,
    has_approved,
    is_trusted,
)
from relay_harness.providers.vendor_cli import run_probe
from relay_proto.errors import NoProvider
from relay_proto.fields import Billing, PermissionMode
from relay_proto.runs.failures import FailureCode, StepFailureError

UNGUARDED_TOOLS = ("EnterWorktree", "Agent(isolation:worktree)", "CronCreate", "SendMessage")
"""These tools act beyond the conversation, and no permission mode holds them back."""
FILE_TOOLS = "Read|Edit|Write|NotebookEdit"


PERMISSION_MODES = {"read-only": "dontAsk", "edit": "acceptEdits", "full": "bypassPermissions"}
"""Claude's name for each of Relay's permission modes."""
NO_SETTINGS = "--setting-sources="
"""Tells Claude to load no settings files by itself."""
HOOKS_TOOL = "hooks"
"""An entry for a step's `tools`. It lets hooks run that Relay would otherwise refuse."""
STREAM_FLAGS = (
    *("--print", "--verbose", "--input-format=stream-json", "--output-format=stream-json"),
    "--include-partial-messages",  # Gives token counts, and output during a long reply.
)


def login_settings(user: SettingsFile, billing: Billing) -> dict[str, Any]:
    """Return the settings that decide who pays."""
    if billing != "api":
        return {"env": NO_METERED_SWITCHES}
    helper = user.settings.api_key_helper
    return {"apiKeyHelper": helper} if helper else {}


@dataclass
class ClaudeSetup:
    """Collects Claude's settings and system prompt, and then writes them to `folder`."""

    folder: Path
    host: Host
    files: SettingsFiles
    settings: dict[str, Any] = field(default_factory=dict)
    instruction_text: str = ""

    def restrict(self) -> None:
        """Apply the rules and switches of the user and the project."""
        self.settings["permissions"] = permissions.merged_permissions(self.files)

    def confine(self, mode: PermissionMode, tools: Sequence[str], *, trusts_hooks: bool) -> None:
        """Allow only what `mode` and `tools` allow, and nothing that Claude's settings forbid."""
        user = self.files.user
        self.restrict()
        if mode == "full":
            self._refuse_if_bypass_is_disabled()
        else:
            not_allowed = [tool for tool in UNGUARDED_TOOLS if tool not in tools]
            self.settings["permissions"]["deny"] += not_allowed
        self.settings |= {"autoMemoryEnabled": False, **login_settings(user, self.host.billing)}
        if user.settings.model:
            self.settings["model"] = user.settings.model
        files = [user, *self.files.loaded_by_claude]
        self.keep_guards(files, trusts_hooks=trusts_hooks or mode == "full")
        self.load_instructions()

    def keep_guards(self, files: Sequence[SettingsFile], *, trusts_hooks: bool) -> None:
        """Keep the sandbox, and the hooks of `files` that can refuse a call."""
        if sandbox := permissions.sandbox_settings(self.files):
            self.settings["sandbox"] = sandbox
        if not self.files.user.settings.disable_all_hooks:
            if not trusts_hooks:
                self._refuse_unsafe_hooks(files)
            self.add_hooks("PreToolUse", permissions.guarded_hooks(files))
        if self.settings.keys() & {"sandbox", "hooks"}:
            self._require_valid([self.files.user, *files])

    def load_instructions(self) -> None:
        """Read the files such as CLAUDE.md, and add the hook that loads those of subfolders."""
        if self.host.env.get("CLAUDE_CODE_DISABLE_CLAUDE_MDS"):
            return
        files = self.files
        host = self.host
        loader = instructions.InstructionLoader(
            cwd=str(files.checkout.cwd),
            root=str(files.checkout.root),
            home=str(files.home),
            user_folder=str(files.user.path.parent),
            excluded=[glob for file in files.all for glob in file.settings.claude_md_excludes],
            unreadable=permissions.unreadable_patterns(files),
            allows_external=has_approved("hasClaudeMdExternalIncludesApproved", host.cwd, host.env),
        )
        self.instruction_text = instructions.format_instructions(loader.at_start())
        with _write_errors_as_failures():
            state = Path(mkdtemp(dir=self.folder))
            (state / "instructions.json").write_text(json.dumps(asdict(loader)))
        hook = _command_hook(sys.executable, "-E", "-P", instructions.__file__, str(state))
        self.add_hooks("PostToolUse", [{"matcher": FILE_TOOLS, "hooks": [hook]}])

    def add_hooks(self, event: str, groups: Sequence[Mapping[str, Any]]) -> None:
        """Add groups of hooks for one of Claude's hook events."""
        if groups:
            self.settings.setdefault("hooks", {}).setdefault(event, []).extend(groups)

    def write(self, system_prompt: str | None, *, in_a_terminal: bool = False) -> list[str]:
        """Write the files, and return the flags that name them."""
        flags = []
        if prompt := "\n\n".join(filter(None, [self.instruction_text, system_prompt])):
            flags.append(f"--append-system-prompt-file={self.write_file('prompt.md', prompt)}")
        if self.instruction_text and in_a_terminal:
            # In a terminal, Claude ignores the flag for subagents, so a hook gives them the text.
            output = instructions.hook_output("SubagentStart", self.instruction_text)
            hook = _command_hook("cat", self.write_file("subagents.json", output))
            self.add_hooks("SubagentStart", [{"hooks": [hook]}])
        elif self.instruction_text:
            file = self.write_file("subagents.md", self.instruction_text)
            flags.append(f"--append-subagent-system-prompt-file={file}")
        return [*flags, self._write_settings()]

    def write_file(self, name: str, text: str) -> str:
        """Write a file in `folder`, and return its path."""
        with _write_errors_as_failures():
            (self.folder / name).write_text(text, "utf-8", "replace")
        return str(self.folder / name)

    def _write_settings(self) -> str:
        """Write the settings, and return the flag that names their file."""
        return f"--settings={self.write_file('settings.json', json.dumps(self.settings))}"

    def _require_valid(self, sources: Sequence[SettingsFile]) -> None:
        """Fail unless Claude accepts the settings. For one fault, it silently drops them all."""
        argv = ["claude", "--bare", NO_SETTINGS, *STREAM_FLAGS, self._write_settings()]
        ask = {"type": "control_request", "request_id": "1", "request": {"subtype": "get_settings"}}
        try:
            result = run_probe(argv, self.host, f"{json.dumps(ask)}\n".encode())
        except NoProvider as error:
            raise StepFailureError(error.message, FailureCode.NO_PROVIDER) from None
        if b'"flagSettings"' not in result.stdout:
            paths = dict.fromkeys(str(file.path) for file in sources if file.path.exists())
            stderr = result.stderr.decode(errors="replace")
            raise StepFailureError(
                f"Claude cannot use the sandbox or a PreToolUse hook in {' or '.join(paths)}. "
                f"`claude doctor` names the fault.\n{stderr}".strip()
            )

    def _refuse_if_bypass_is_disabled(self) -> None:
        """Fail early. Claude would use its default mode, and be denied at the user's cost."""
        for file in self.files.all:
            if file.settings.permissions.disable_bypass_permissions_mode:
                raise StepFailureError(
                    f"{file.path} sets disableBypassPermissionsMode, so Claude cannot have "
                    "permission_mode='full'. Use 'edit', and list what else it needs in `tools`.",
                    FailureCode.PERMISSION_DENIED,
                )

    def _refuse_unsafe_hooks(self, files: Sequence[SettingsFile]) -> None:
        """Fail on a hook that is unsafe to run. Leaving it out would lift what it forbids."""
        for file, hook in permissions.pre_tool_hooks(files):
            if file is not self.files.user and not is_trusted(self.host.cwd, self.host.env):
                why = "in a project that you have not trusted. Run `claude` there once and trust it"
            elif hook.type not in ("command", "prompt", "agent"):
                why = f"of type {hook.type!r}, which could allow any call. Make it a command"
            else:
                continue
            raise StepFailureError(
                f"{file.path} has a PreToolUse hook {why}. Or, to run the hook as it is, add "
                f"{HOOKS_TOOL!r} to the step's `tools`, or give the agent trust_cwd=True.",
                FailureCode.PERMISSION_DENIED,
            )


def _command_hook(*argv: str) -> dict[str, str]:
    return {"type": "command", "command": shlex.join(argv)}


@contextmanager
def _write_errors_as_failures() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StepFailureError(
            f"Cannot set up Claude: {error}. Check the free space on the spawner's host."
        ) from None
