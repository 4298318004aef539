"""`relay new`, which copies a flow from `relay_cli/examples` and gives it the user's name."""

import os
import re
import shlex
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter
from pydantic import TypeAdapter, ValidationError

from relay.arguments import absolute_path
from relay_cli.flags import JsonFlag
from relay_cli.terminal import out, plain_text, print_json
from relay_proto import jsontext
from relay_proto.errors import InvalidRequest
from relay_proto.fields import Label

EXAMPLES = Path(__file__).parents[2] / "examples"

Template = Literal["starter", "review", "fix-tests", "plan-build"]
SAMPLE_INPUT: dict[Template, list[str]] = {
    "starter": ["--topic", "How this project is tested"],
    "review": [],
    "fix-tests": ["--command", "make test"],
    "plan-build": ["--goal", "Add a --json flag"],
}
"""The input flags with which each template can be tried."""


def new(
    folder: Annotated[str, Parameter(name="DIR")],
    /,
    *,
    template: Template = "starter",
    json: JsonFlag = False,
) -> None:
    """Start a flow from a template, with its prompts and a test. No file is overwritten.

    Parameters
    ----------
    folder
        The folder to create. The flow is named after it.
    template
        starter has two steps, review reviews a diff, fix-tests fixes code until its tests pass, and
        plan-build plans, asks for approval and builds.
    """
    target = absolute_path(folder)
    name = _flow_name(target)
    # The path is shown in commands to copy, where it must not look like a flag or an @FILE.
    path_argument = re.sub(r"^(?=[-@]|$)", "./", os.path.expanduser(folder))  # noqa: PTH111
    files = {
        _customise(path, template, name, path_argument): _customise(
            text, template, name, path_argument
        )
        for path, text in _read_template(template).items()
    }
    _write_files(target, files)
    run_command = shlex.join(
        ["relay", "run", path_argument, *SAMPLE_INPUT[template], "--provider", "scripted"]
    )
    test_command = shlex.join(["pytest", path_argument])
    if json:
        document = {"name": name, "template": template, "path": str(target), "files": list(files)}
        print_json({**document, "next": [run_command, test_command]})
        return
    out.print(
        plain_text(
            f"Made the flow {name} in {target}.\n\n"
            f"Try it with no model:\n  {run_command}\nTest it:\n  {test_command}\n\n"
            "Then edit flow.py and prompts/, and name a real provider, such as claude."
        )
    )


def _flow_name(folder: Path) -> str:
    name = Path(os.path.normpath(folder)).name
    try:
        return TypeAdapter[str](Label).validate_python(name)
    except ValidationError:
        raise InvalidRequest(
            f"A flow is named after its folder, and {name[:80]!r} cannot name one. "
            "Use one line of 1 to 128 characters."
        ) from None


def _read_template(template: Template) -> dict[str, str]:
    """Return a template's files by path, without the caches that pip or pytest left there."""
    source = EXAMPLES / template
    return {
        path.relative_to(source).as_posix(): path.read_text("utf-8")
        for pattern in ("*.py", "*.md", "*.json", "prompts/*.md")
        for path in sorted(source.glob(pattern))
    }


def _customise(text: str, template: Template, name: str, path_argument: str) -> str:
    """Put the new name in the flow, in its test's file name, and in its README's commands."""
    changes = {
        # pytest refuses to collect two test files with the same name.
        "test_flow.py": "test_" + re.sub(r"[^A-Za-z0-9]", "_", name) + "_flow.py",
        f'name="{template}"': f"name={jsontext.dump(name)}",
        f"# {template}\n": f"# {name}\n",
        f"relay run {template} ": f"relay run {shlex.quote(path_argument)} ",
        f"pytest {template}\n": f"pytest {shlex.quote(path_argument)}\n",
    }
    return re.sub("|".join(map(re.escape, changes)), lambda found: changes[found[0]], text)


def _write_files(folder: Path, files: dict[str, str]) -> None:
    """Write the files into `folder`, and refuse before writing if any of them exists."""
    if taken := [name for name in files if os.path.lexists(folder / name)]:
        raise InvalidRequest(f"{folder} already holds {', '.join(taken)}. Name another folder.")
    try:
        # Make the folders first, so that a file in their way leaves no half-written flow.
        for name in files:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            with (folder / name).open("x", encoding="utf-8", errors="surrogateescape") as file:
                file.write(text)
    except OSError as error:
        raise InvalidRequest(
            f"Cannot make {error.filename or folder}: {error.strerror}. Name another folder."
        ) from None
