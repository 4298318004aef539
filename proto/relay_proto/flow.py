"""A compiled flow: plain data, which is all that the services ever see of one."""

import re
import shlex
from collections.abc import Mapping
from datetime import timedelta
from os import PathLike, fspath
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    Tag,
    ValidationInfo,
    field_validator,
    model_validator,
)

from relay_proto.model import SLUG_PATTERN, Model, Slug

CONTINUE, ABORT = "continue", "abort"
DEFAULT_POOL = "default"
DEFAULT_PARALLELISM = 4

PermissionMode = Literal["read-only", "edit", "full"]
Billing = Literal["subscription", "api"]
JsonSchema = dict[str, Any]


def _matching(pattern: str, advice: str) -> AfterValidator:
    compiled = re.compile(pattern)

    def check(text: str) -> str:
        if not compiled.fullmatch(text):
            raise ValueError(f"{text[:80]!r} {advice}")
        return text

    return AfterValidator(check)


def _inside_the_folder(name: str) -> str:
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts or not path.parts or not name.isprintable():
        raise ValueError(f"{name!r} must stay in the run's folder. Use a path like 'report.md'.")
    if len(name.encode()) > 200:
        raise ValueError("Use a name of at most 200 bytes.")
    return str(path)


def _path_as_text(value: object) -> object:
    return fspath(value) if isinstance(value, PathLike) else value


def _not_one_string(value: object) -> object:
    if isinstance(value, str):
        raise ValueError(f"Give a list, such as [{value[:80]!r}].")
    return value


def _words(command: object) -> object:
    if isinstance(command, PathLike):
        return [command]
    if isinstance(command, set | frozenset):
        raise ValueError("A set has no order. Give a list of words.")
    try:
        return shlex.split(command) if isinstance(command, str) else command
    except ValueError as error:
        raise ValueError(f"{error}. Mend the quoting, or give a list of words.") from None


def _exit_key(key: object) -> str:
    if key == "default" or (str(key).isdecimal() and int(str(key)) < 256):
        return str(key).lstrip("0") or "0"
    raise ValueError(f"{key!r} is not an exit code. Use 0 to 255, or 'default'.")


Name = Annotated[
    str, _matching(r"\w[\w-]{0,63}", "is not a name. Use up to 64 letters, digits, '_' and '-'.")
]
Text = Annotated[str, _matching(r"[^\0\ud800-\udfff]*", "holds NUL or is not valid Unicode.")]
PathText = Annotated[Text, BeforeValidator(_path_as_text)]
Names = Annotated[tuple[Name, ...], BeforeValidator(_not_one_string)]
Texts = Annotated[tuple[Text, ...], BeforeValidator(_not_one_string)]
Pool = Annotated[str, _matching(SLUG_PATTERN, "is not a pool. Use a-z, 0-9, '_' and '-'.")]
VariableName = Annotated[Text, _matching(r"[^=]+", "cannot name an environment variable.")]
Reference = Annotated[
    str,
    _matching(
        r"(input|handoff\.[^.]+)(\.[^.]+)*",
        "is not a reference. Use 'input' or 'handoff.<name>', then an optional '.<path>'.",
    ),
]
Seconds = Annotated[
    float,
    Field(gt=0, lt=1e9),
    BeforeValidator(lambda time: time.total_seconds() if isinstance(time, timedelta) else time),
]
Dollars = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Parallelism = Annotated[int, Field(ge=1, le=10_000)]
ExitRoutes = dict[Annotated[str, BeforeValidator(_exit_key)], Name]


class Definition(Model):
    """People write these, so an unknown field is a typo."""

    model_config = ConfigDict(extra="forbid")


class From(Definition):
    """A value that is looked up when the step starts."""

    reference: Reference = Field(alias="from")
    required: bool = True


EnvValue = Annotated[
    Annotated[PathText, Tag("")] | Annotated[From, Tag("[key]")],
    Discriminator(lambda value: "[key]" if isinstance(value, Mapping | From) else ""),
]


class Output(Definition):
    handoff: Name | None = None
    json_schema: JsonSchema | None = Field(default=None, alias="schema")
    artifact: Annotated[PathText, AfterValidator(_inside_the_folder)] | None = None

    @model_validator(mode="after")
    def _schema_describes_something(self) -> Self:
        if self.json_schema is not None and not (self.handoff or self.artifact):
            raise ValueError("A schema needs a 'handoff' or an 'artifact' to describe.")
        return self


class BaseStep(Definition):
    depends_on: Names = ()


class WorkStep(BaseStep):
    """A step that a spawner runs."""

    output: Output = Output()
    env: dict[VariableName, EnvValue] = {}
    cwd: PathText | None = None
    pool: Pool | None = None
    max_retries: Annotated[int, Field(ge=0)] | None = None
    timeout: Seconds | None = None
    on_fail: Name = ABORT

    @field_validator("cwd")
    @classmethod
    def _below_or_absolute(cls, cwd: str | None) -> str | None:
        if cwd and not cwd.startswith("/") and ".." in PurePosixPath(cwd).parts:
            raise ValueError("Use a folder below the run's directory, or an absolute path.")
        return cwd

    @property
    def retries(self) -> int:
        return self.max_retries or 0


class PromptStep(WorkStep):
    kind: Literal["prompt"] = "prompt"
    prompt_file: PathText | None = None
    prompt: Text | None = Field(default=None, validate_default=True)
    """The template. When a run starts, the text of `prompt_file` takes its place here."""
    context_from: Texts = ()
    provider: Slug | None = None
    model: Text | None = None
    tools: Texts = ()
    permission_mode: PermissionMode = "read-only"
    system_prompt: Text | None = None
    allow_denials: bool = False
    max_budget_usd: Dollars | None = None
    idle_timeout: Seconds = 900

    @field_validator("prompt")
    @classmethod
    def _has_one_source(cls, prompt: str | None, info: ValidationInfo) -> str | None:
        if "prompt_file" in info.data and (prompt is None) == (info.data["prompt_file"] is None):
            raise ValueError("Give exactly one of 'prompt' and 'prompt_file'.")
        return prompt

    @property
    def retries(self) -> int:
        if self.max_retries is None:
            return int(self.output.json_schema is not None)
        return self.max_retries


class CommandStep(WorkStep):
    run: Annotated[tuple[PathText, ...], BeforeValidator(_words)]
    on_exit: ExitRoutes = {}

    @field_validator("run")
    @classmethod
    def _names_a_program(cls, run: tuple[str, ...]) -> tuple[str, ...]:
        if not run or not run[0]:
            raise ValueError("Name the program to run.")
        return run

    def after_exit(self, code: int) -> str | None:
        """A step, `CONTINUE` or `ABORT`; or None when the exit code is a failure."""
        mapped = self.on_exit.get(str(code)) or self.on_exit.get("default")
        return mapped or (CONTINUE if code == 0 else None)


class ScriptStep(CommandStep):
    kind: Literal["script"] = "script"


class BranchStep(CommandStep):
    kind: Literal["branch"] = "branch"
    on_exit: ExitRoutes = Field(min_length=1)

    @field_validator("output")
    @classmethod
    def _has_no_output(cls, output: Output) -> Output:
        if output.handoff or output.artifact:
            raise ValueError("A branch has no output. Use a script step with 'on_exit'.")
        return output


class ParallelStep(BaseStep):
    kind: Literal["parallel"] = "parallel"
    branches: Names = Field(min_length=1)
    on_all_complete: Name | None = None
    on_fail: Name = ABORT

    @field_validator("on_all_complete")
    @classmethod
    def _does_not_abort(cls, target: str | None) -> str | None:
        if target == ABORT:
            raise ValueError("Name a step. To end the run here, name a terminal step.")
        return target


class TerminalStep(BaseStep):
    kind: Literal["terminal"] = "terminal"
    message: Annotated[Text, Field(max_length=4000)] | None = None
    exit_code: Annotated[int, Field(ge=0, le=255)] = 0


Step = Annotated[
    PromptStep | ScriptStep | BranchStep | ParallelStep | TerminalStep, Field(discriminator="kind")
]
Label = Annotated[
    str,
    _matching(r"[^\0-\x1f\x7f\ud800-\udfff]{1,128}", "must be one line of 1 to 128 characters."),
]


class FlowSpec(Definition):
    name: Label
    version: Label
    description: Text = ""
    input: JsonSchema | None = None
    steps: dict[Name, Step] = Field(min_length=1)
    parallelism: Parallelism = DEFAULT_PARALLELISM
    max_budget_usd: Dollars | None = None
