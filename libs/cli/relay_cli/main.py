"""The entry point of `relay`. It runs a command, and turns an error into an exit code.

A command is a function, or a cyclopts `App` of subcommands, that has the command's name. Its
docstring is its `--help`. To add a command, write the function and list it in `COMMANDS`.
"""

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
"""Every command, by its group in `--help` and by its module in `relay_cli.commands`.

The modules are named in strings, so that a command imports only its own and starts quickly.
"""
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
"""What other tools call each command, for the suggestion after an unknown one.

A synonym does not run the command. Without this table, `stop` would suggest `setup`.
"""


def create_app(wanted: str | None = None) -> App:
    """Build the command-line parser, with only the `wanted` command if there is such a one.

    No other command is then imported, so `relay serve` loads none of the client's code.
    """
    app = App(
        name="relay",
        help="Run teams of coding agents durably.",
        version=__version__,
        suppress_keyboard_interrupt=False,
    )
    groups = {title: Group.create_ordered(title) for title in COMMANDS}
    listed = [
        (title, module, name)
        for title, modules in COMMANDS.items()
        for module, names in modules.items()
        for name in names
    ]
    chosen = [(title, module, name) for title, module, name in listed if name == wanted] or listed
    for order, (title, module, name) in enumerate(chosen):
        command = getattr(import_module(f"relay_cli.commands.{module}"), _python_name(name))
        if isinstance(command, App):
            command.group = groups[title]
            command.sort_key = order
            app.command(command)
            continue
        app.command(
            command,
            group=groups[title],
            sort_key=order,
            synonym=SYNONYMS.get(name),
            version_flags=[],
            # `relay run` prints its own help, which includes the flow's input fields.
            help_flags=[] if name == "run" else ["--help", "-h"],
        )
    return app


def main() -> None:
    """Run the command that `sys.argv` names, and exit with its code."""
    gc.set_threshold(200_000)  # Imports make many objects and no garbage, so collect rarely.
    escape_unencodable_output()
    words = _command_line()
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
        # The reader, such as `head`, has left. Python's flush at exit must not fail again.
        for stream in (sys.stdout, sys.stderr):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        code = exit_codes.BROKEN_PIPE
    gc.freeze()  # Collecting at exit would take a fifth of a short command's time.
    sys.exit(code or 0)


def usage_error(error: CycloptsError) -> InvalidRequest:
    """Turn a parser's error into a refusal that says what to change, and where the help is."""
    message = str(error)
    if isinstance(error, UnusedCliTokensError):
        extra = shlex.join(error.unused_tokens or ())
        message = (
            f"It cannot use: {extra}. Quote a text that has spaces, or name the flag it is for."
        )
    elif isinstance(error, MissingArgumentError) and error.argument and not error.keyword:
        message = f"{error.argument.name} is missing."
    command = " ".join(["relay", *(error.command_chain or ())])
    return InvalidRequest(f"{message} See `{command} --help`.")


def _python_name(command: str) -> str:
    """Return the name of a command's function, such as `dead_letters` or `import_`."""
    name = command.replace("-", "_")
    return f"{name}_" if iskeyword(name) else name


def _command_line() -> list[str]:
    """Return the arguments, with `-h` spelled `--help` wherever it cannot be a flag's value.

    If `-h` were a short flag, the parser would also find it inside a value such as "-hello".
    """
    words = []
    for previous, word in pairwise(_words_before_separator()):
        may_be_value = previous.startswith("--") and "=" not in previous
        words.append("--help" if word == "-h" and not may_be_value else word)
    return words + sys.argv[1 + len(words) :]


def _words_before_separator() -> list[str]:
    """Return `sys.argv` up to `--`. What follows is text, or another program's arguments."""
    return list(takewhile(lambda word: word != "--", sys.argv))


def _report_refusal(error: RelayError) -> int:
    """Print the error, and return its exit code."""
    err.print(plain_text(f"error: {error}"), style="red")
    _print_json_error(error.code, error.message, error.faults)
    return exit_codes.of_refusal(error)


def _print_json_error(code: str, message: str, faults: Sequence[Fault] = ()) -> None:
    """With `--json`, print the error as the command's one document on stdout."""
    if "--json" in _words_before_separator():
        errors = [fault.model_dump() for fault in faults]
        print_json({"error": {"code": code, "message": message, "errors": errors}})
