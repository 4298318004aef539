"""The entry point: finds the command, and turns a refusal into a message and an exit code."""

import gc
import os
import shlex
import sys
from collections.abc import Sequence
from importlib import import_module
from itertools import pairwise, takewhile
from keyword import iskeyword

from cyclopts import App, CycloptsError, Group, MissingArgumentError, UnusedCliTokensError

from relay_cli import exit_codes
from relay_cli.terminal import Detached, err, escape_unencodable_output, plain_text, print_json
from relay_proto import __version__
from relay_proto.errors import InvalidRequest, RelayError
from relay_proto.faults import Fault

COMMANDS = {
    "Flows": {
        "runs.demo": ["demo"],
        "runs.run": ["run"],
        "runs.control": ["resume", "cancel", "answer", "fork"],
        "runs.new": ["new"],
        "runs.graph": ["graph"],
        "runs.validate": ["validate"],
    },
    "Looking at runs": {
        "runs.queries": ["runs", "show", "events", "artifacts", "cost"],
        "runs.logs": ["logs"],
        "stack.ui": ["ui"],
    },
    "Agents": {
        "agents.spawn": ["spawn"],
        "agents.control": ["agents", "screen", "wait", "release", "result"],
        "agents.attach": ["attach"],
        "agents.mcp_config": ["mcp-config"],
    },
    "Messages": {
        "messages.messages": ["send", "messages", "dead-letters"],
        "messages.channels": ["channels", "join", "leave"],
    },
    "Events": {
        "events.emit": ["emit"],
        "runs.push": ["push", "flows"],
        "events.trigger": ["trigger"],
        "events.hooks": ["hook", "webhook"],
        "events.nats_user": ["nats-user"],
    },
    "Agreeing on a contract": {"planrelay": ["planrelay"], "workspaces.plan": ["workspace"]},
    "Backing up and clearing out": {"workspaces.backup": ["export", "import", "prune"]},
    "The local stack": {
        "stack.lifecycle": ["setup", "up", "down", "status", "serve"],
        "workspaces.token": ["token"],
        "stack.doctor": ["doctor"],
        "stack.replay": ["replay"],
        "stack.migrate": ["migrate"],
    },
    "Your shell": {"completion": ["completion"]},
}
"""By group, and by their module in `relay_cli.commands`."""
SYNONYMS = {
    "new": ["init", "create"],
    "runs": ["list", "ls"],
    "agents": ["list", "ls", "ps"],
    "run": ["start"],
    "up": ["start"],
    "cancel": ["stop", "kill"],
    "release": ["stop", "kill"],
    "down": ["stop"],
}
"""What other tools call a command. It is only suggested: by its spelling, `stop` is `setup`."""


def create_app(wanted: str | None = None) -> App:
    """With the name of a command, only that one is imported, so a service carries no client."""
    app = App(
        name="relay",
        help="Run teams of coding agents durably.",
        version=__version__,
        suppress_keyboard_interrupt=False,
    )
    groups = {title: Group.create_ordered(title) for title in COMMANDS}
    listed = [(g, m, name) for g in COMMANDS for m, names in COMMANDS[g].items() for name in names]
    chosen = [entry for entry in listed if entry[2] == wanted] or listed
    for order, (title, module, name) in enumerate(chosen):
        function = name.replace("-", "_") + "_" * iskeyword(name)
        command = getattr(import_module(f"relay_cli.commands.{module}"), function)
        if isinstance(command, App):
            command.group, command.sort_key = groups[title], order
            app.command(command)
            continue
        app.command(
            command,
            group=groups[title],
            sort_key=order,
            synonym=SYNONYMS.get(name),
            version_flags=[],
            # `run` prints its own, with the flow's input fields.
            help_flags=[] if name == "run" else ["--help", "-h"],
        )
    return app


def main() -> None:
    gc.set_threshold(200_000)  # Importing makes many objects, and no garbage.
    escape_unencodable_output()
    # As a short flag, -h would also be found inside a value such as "-hello".
    words = [
        "--help" if word == "-h" and ("=" in before or not before.startswith("--")) else word
        for before, word in pairwise(_words_before_separator())
    ]
    words += sys.argv[1 + len(words) :]
    try:
        app = create_app(*words[:1])
        code = app(words, exit_on_error=False, print_error=False, result_action="return_value")
        sys.stdout.flush()
    except CycloptsError as error:
        code = _report_refusal(usage_error(error))
    except RelayError as error:
        code = _report_refusal(error)
    except TimeoutError as error:
        err.print(plain_text(f"error: {error}"), style="red")
        _print_json_error("TIMEOUT", str(error))
        code = exit_codes.TIMED_OUT
    except Detached:
        code = exit_codes.INTERRUPTED
    except KeyboardInterrupt:
        _print_json_error("INTERRUPTED", "The command was interrupted.")
        code = exit_codes.INTERRUPTED
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Python would flush again at exit.
        for stream in (sys.stdout, sys.stderr):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        code = exit_codes.BROKEN_PIPE
    gc.freeze()  # Collecting at exit would take a fifth of a short command's time.
    sys.exit(code or 0)


def usage_error(error: CycloptsError) -> InvalidRequest:
    said = str(error)
    if isinstance(error, UnusedCliTokensError):
        extra = shlex.join(error.unused_tokens or ())
        said = f"It cannot use: {extra}. Quote a text that has spaces, or name the flag it is for."
    elif isinstance(error, MissingArgumentError) and error.argument and not error.keyword:
        said = f"{error.argument.name} is missing."
    command = " ".join(["relay", *(error.command_chain or ())])
    return InvalidRequest(f"{said} See `{command} --help`.")


def _words_before_separator() -> list[str]:
    """What follows `--` is text, or another program's arguments."""
    return list(takewhile(lambda word: word != "--", sys.argv))


def _report_refusal(error: RelayError) -> int:
    err.print(plain_text(f"error: {error}"), style="red")
    _print_json_error(error.code, error.message, error.faults)
    return exit_codes.of_refusal(error)


def _print_json_error(code: str, message: str, faults: Sequence[Fault] = ()) -> None:
    if "--json" in _words_before_separator():
        errors = [fault.model_dump() for fault in faults]
        print_json({"error": {"code": code, "message": message, "errors": errors}})
