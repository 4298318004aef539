"""The options of steps that have fields of their own: outputs, worktrees, subagents, questions.

The steps that take them are in `flow.py`.
"""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from relay_proto.faults import did_you_mean
from relay_proto.fields import (
    ArtifactName,
    InputModel,
    JsonSchema,
    Label,
    Name,
    PlainJson,
    Reference,
    Text,
    TextOrFrom,
    Texts,
)


class Output(InputModel):
    """What a step's result becomes."""

    handoff: Name | None = None
    """The name under which later steps can read the result, as JSON."""
    json_schema: JsonSchema | None = Field(default=None, alias="schema")
    """The JSON Schema that the result must fit."""
    artifact: ArtifactName | None = None
    """The name of a file, kept with the run, that holds the result."""

    @model_validator(mode="after")
    def _check_schema_has_target(self) -> Self:
        if self.json_schema is not None and not (self.handoff or self.artifact):
            raise ValueError("A schema needs a 'handoff' or an 'artifact' to describe.")
        return self


class Worktree(InputModel):
    """A git worktree on a branch of its own. Steps with the same repo and key share one."""

    repo: TextOrFrom | None = None
    """A folder in the repository. By default, that of the map's item or the run's directory."""
    key: TextOrFrom | None = None
    """Names the worktree and its branch. By default, the step's name with its indexes."""


class AgentDefinition(InputModel):
    """A prompt step's subagent. A field that is left out comes from the file that it `extends`."""

    name: Label
    """The subagent's name, which is unique in the step."""
    extends: Label | None = None
    """A file in `.claude/agents`, without `.md`, such as `reviewer` or `review/security`."""
    description: Text | None = None
    """Tells the step's model when to use this subagent."""
    model: Text | None = None
    """The model, such as `haiku`. By default, the step's."""
    tools: Texts | None = None
    """The tools that it is offered. By default it has the step's, and with `[]` none."""
    skills: Texts | None = None
    """The names of the skills to give it."""
    system_prompt: Text | None = None
    """The subagent's instructions. They are not a template."""
    skills_merge: Literal["replace", "append"] = "replace"
    """Whether `skills` replaces the file's skills, or is appended to them."""


class Until(InputModel):
    """The condition that ends a loop."""

    reference: Reference = Field(alias="from")
    """The value to look at, such as `handoff.review.verdict`."""
    equals: PlainJson = None
    """The loop ends when the value equals this."""


QuestionKind = Literal["text", "multiline", "select", "multiselect", "confirm", "number"]


class Question(InputModel):
    """A question of an `ask` step."""

    id: Name
    """The key of its answer."""
    label: Text
    """The text that the person reads."""
    kind: QuestionKind = "text"
    """What kind of answer it takes."""
    options: Texts = ()
    """The choices of a `select` or a `multiselect`."""
    default: PlainJson = None
    """The answer if none is given. A question with no default must be answered."""

    @model_validator(mode="after")
    def _check_options_and_default(self) -> Self:
        if bool(self.options) != (self.kind in ("select", "multiselect")):
            raise ValueError("Give 'options' for a select or a multiselect, and for no other kind.")
        if self.default is not None and (problem := self.problem(self.default)):
            raise ValueError(f"Its default is no answer. {problem}")
        return self

    def problem(self, answer: Any) -> str | None:
        """Return why `answer` does not answer the question, or None if it does."""
        match self.kind, answer:
            case ("confirm", bool()) | ("multiline", str()):
                return None
            case "number", int() | float() if (
                not isinstance(answer, bool) and abs(answer) < math.inf
            ):
                return None
            case "text", str() if "\n" not in answer:
                return None
            case "select", str():
                return self._unknown_option([answer])
            case "multiselect", list() if all(isinstance(option, str) for option in answer):
                has_repeats = len(set(answer)) < len(answer)
                return "Name each option once." if has_repeats else self._unknown_option(answer)
        return _ADVICE_BY_KIND[self.kind].format(options=", ".join(self.options[:20]))

    def _unknown_option(self, chosen: list[str]) -> str | None:
        for option in chosen:
            if option not in self.options:
                return f"{option[:80]!r} is not an option.{did_you_mean(option[:80], self.options)}"
        return None


_ADVICE_BY_KIND = {
    "text": "Give one line of text.",
    "multiline": "Give text.",
    "select": "Give one of: {options}.",
    "multiselect": "Give a list of any of: {options}.",
    "confirm": "Give true or false.",
    "number": "Give a number.",
}


def _check_distinct_ids(questions: tuple[Question, ...]) -> tuple[Question, ...]:
    seen = set()
    for question in questions:
        if question.id in seen:
            raise ValueError(f"Two questions have the id {question.id!r}. Rename one.")
        seen.add(question.id)
    return questions


Questions = Annotated[
    tuple[Question, ...], Field(max_length=100), AfterValidator(_check_distinct_ids)
]
