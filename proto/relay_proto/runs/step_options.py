"""The questions of an `ask` step, and what answers each."""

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

QuestionKind = Literal["text", "multiline", "select", "multiselect", "confirm", "number"]


class Question(InputModel):
    id: Name
    label: Text
    kind: QuestionKind = "text"
    options: Texts = ()
    default: PlainJson = None
    """A question with none must be answered."""

    @model_validator(mode="after")
    def _can_be_answered(self) -> Self:
        if bool(self.options) != (self.kind in ("select", "multiselect")):
            raise ValueError("Give 'options' for a select or a multiselect, and for no other kind.")
        if self.default is not None and (problem := self.problem(self.default)):
            raise ValueError(f"Its default is no answer. {problem}")
        return self

    def problem(self, answer: Any) -> str | None:
        """Why `answer` will not do, if it will not."""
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
            case "multiselect", list() if all(isinstance(one, str) for one in answer):
                twice = len(set(answer)) < len(answer)
                return "Name each option once." if twice else self._unknown_option(answer)
        return _WANTED[self.kind].format(options=", ".join(self.options[:20]))

    def _unknown_option(self, chosen: list[str]) -> str | None:
        for one in chosen:
            if one not in self.options:
                return f"{one[:80]!r} is not an option.{did_you_mean(one[:80], self.options)}"
        return None


_WANTED = {
    "text": "Give one line of text.",
    "multiline": "Give text.",
    "select": "Give one of: {options}.",
    "multiselect": "Give a list of any of: {options}.",
    "confirm": "Give true or false.",
    "number": "Give a number.",
}


def _distinct(questions: tuple[Question, ...]) -> tuple[Question, ...]:
    seen = set()
    for question in questions:
        if question.id in seen:
            raise ValueError(f"Two questions have the id {question.id!r}. Rename one.")
        seen.add(question.id)
    return questions


Questions = Annotated[tuple[Question, ...], Field(max_length=100), AfterValidator(_distinct)]


class Output(InputModel):
    handoff: Name | None = None
    json_schema: JsonSchema | None = Field(default=None, alias="schema")
    artifact: ArtifactName | None = None

    @model_validator(mode="after")
    def _schema_describes_something(self) -> Self:
        if self.json_schema is not None and not (self.handoff or self.artifact):
            raise ValueError("A schema needs a 'handoff' or an 'artifact' to describe.")
        return self


class Worktree(InputModel):
    """A git worktree on a branch of its own. Those with the same repo and key are one."""

    repo: TextOrFrom | None = None
    key: TextOrFrom | None = None


class AgentDefinition(InputModel):
    """A subagent. A field that is left out comes from the file that it `extends`."""

    name: Label
    extends: Label | None = None
    description: Text | None = None
    model: Text | None = None
    tools: Texts | None = None
    skills: Texts | None = None
    system_prompt: Text | None = None
    skills_merge: Literal["replace", "append"] = "replace"


class Until(InputModel):
    reference: Reference = Field(alias="from")
    equals: PlainJson = None
