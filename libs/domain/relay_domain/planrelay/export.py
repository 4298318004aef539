"""Exports a contract as JSON or Markdown, whole or for one repository.

Agents wrote the text, so it is escaped for Markdown: code stays code, and nothing becomes a
heading, a link or HTML.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from relay_domain.planrelay import views
from relay_domain.planrelay.state import Relay
from relay_proto import jsontext
from relay_proto.errors import NotFound
from relay_proto.faults import did_you_mean
from relay_proto.planrelay.contract import Contract, Interface, Task
from relay_proto.planrelay.values import BUILDERS
from relay_proto.planrelay.views import RelayView
from relay_proto.streams import Stream


def export_sources(relay: Relay, stream: Stream) -> tuple[RelayView, Contract]:
    """Return the Relay's view and its latest contract, whether or not that is agreed."""
    return views.overview(relay, stream), views.contract(relay, "owner").contract


def as_json(relay: RelayView, contract: Contract, repo: str | None) -> dict[str, Any]:
    """Return the contract as JSON data.

    With `repo`, leave out the other repository's tasks, but list those that it needs under
    `waits_for`.
    """
    own, awaited = _tasks_of(relay, contract, repo)
    return {
        "relay_id": relay.id,
        **relay.model_dump(mode="json", include={"title", "status", *BUILDERS, "requirements"}),
        "authorizations": relay.authorizations.model_dump(),
        "revision": len(relay.revisions),
        "hash": relay.revisions[-1].hash,
        "repo": repo,
        **contract.model_dump(mode="json"),
        "tasks": [task.model_dump(mode="json") for task in own],
        "waits_for": [task.model_dump(mode="json") for task in awaited],
    }


def as_markdown(relay: RelayView, contract: Contract, repo: str | None) -> str:
    """Return the contract as a Markdown document. With `repo`, list only that side's tasks."""
    own, awaited = _tasks_of(relay, contract, repo)
    decisions = (
        _list_item(
            _escape_blocks(item.text, f"**{_escape_line(item.id)}**"),
            *_labelled("Why", item.rationale),
        )
        for item in contract.decisions
    )
    coverage = (
        _list_item(
            _escape_blocks(item.text, f"**{item.id}**"),
            f"Settled by: {_id_list(contract.coverage[item.id])}",
        )
        for item in relay.requirements
    )
    blocks = [
        f"# {_escape_line(relay.title)}" + (f": {_escape_line(repo)}" if repo else ""),
        *_status_lines(relay),
        *_section("Summary", [_escape_blocks(contract.summary)]),
        *_section("Decisions", decisions),
        *_section(
            "Interfaces",
            (block for item in contract.interfaces for block in _interface_blocks(item)),
        ),
        *_section("Tasks", (_task_item(relay, task) for task in own)),
        *_section("Waits for", (_task_item(relay, task) for task in awaited)),
        *_section("Risks", (_list_item(_escape_blocks(risk)) for risk in contract.risks)),
        *_section("Requirements", coverage),
        *_section("Left open", (_list_item(_escape_blocks(text)) for text in relay.left_open)),
    ]
    return "\n\n".join(blocks) + "\n"


def _tasks_of(
    relay: RelayView, contract: Contract, repo: str | None
) -> tuple[list[Task], list[Task]]:
    """Return a repository's own tasks, and the other tasks that those depend on."""
    repos = [relay.agent_a.repo, relay.agent_b.repo]
    if repo is not None and repo not in repos:
        raise NotFound(f"This Relay has no repository {repo!r}.{did_you_mean(str(repo), repos)}")
    own = [task for task in contract.tasks if repo in (None, task.repo)]
    needed = {id for task in own for id in task.depends_on} - {task.id for task in own}
    return own, [task for task in contract.tasks if task.id in needed]


def _status_lines(relay: RelayView) -> Iterator[str]:
    first, second = (
        f"{_escape_line(builder.name)} ({_escape_line(builder.repo)})"
        for builder in (relay.agent_a, relay.agent_b)
    )
    if relay.status == "agreed":
        granted = [flag for flag, is_set in relay.authorizations if is_set]
        yield f"Agreed by {first} and {second}. Authorized: {', '.join(granted) or 'nothing yet'}."
    else:
        yield f"**Not agreed.** The Relay between {first} and {second} is `{relay.status}`."
    yield f"Revision {len(relay.revisions)} of Relay `{relay.id}`: `{relay.revisions[-1].hash}`"


def _section(title: str, blocks: Iterable[str]) -> list[str]:
    listed = list(blocks)
    return [f"## {title}", *listed] if listed else []


def _interface_blocks(interface: Interface) -> Iterator[str]:
    yield f"### {_escape_line(interface.id)}"
    yield from _labelled("Provider", interface.provider)
    yield from _labelled("Consumer", interface.consumer)
    if description := _escape_blocks(interface.description):
        yield description
    for label, value in (("Schema", interface.json_schema), ("Example", interface.example)):
        if value is not None:
            yield f"{label}:"
            yield _code_fence(jsontext.dump(value, indent=2), "json")


def _task_item(relay: RelayView, task: Task) -> str:
    builder = relay.builder(task.agent).name
    after = f", after {_id_list(task.depends_on)}" if task.depends_on else ""
    paragraphs = [
        _escape_blocks(task.title, f"**{_escape_line(task.id)}**"),
        f"By {_escape_line(builder)} in {_escape_line(task.repo)}{after}.",
    ]
    if task.acceptance:
        checks = (_list_item(_escape_blocks(check, "[ ]")) for check in task.acceptance)
        paragraphs.append("\n".join(checks))
    return _list_item(*paragraphs)


def _labelled(label: str, text: str) -> list[str]:
    return [_escape_blocks(text, f"{label}:")] if text else []


def _list_item(*paragraphs: str) -> str:
    return "- " + re.sub(r"\n(?=.)", "\n  ", "\n\n".join(paragraphs))


def _id_list(ids: Iterable[str]) -> str:
    return ", ".join(map(_escape_line, ids))


_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_FENCED = re.compile(
    r"^[ \t]*(`{3,}+|~{3,}+) *+[\w+#.-]* *\n(.*?)(?:^[ \t]*\1[`~]*[ \t]*$|\Z)",
    re.MULTILINE | re.DOTALL,
)
_INDENTED = re.compile(r"^[^\S\n]+\S", re.MULTILINE)
_INLINE = re.compile(
    r"(?P<code>(?<!`)(?P<ticks>`++).+?(?<!`)(?P=ticks)(?!`))"
    r"|[\\`*\[<~]|&(?=#?\w+;)|(?<![^\W_])_|_(?![^\W_])|^[#>+=|:-]|^\d+[.)](?!\S)"
)
"""Matches a span of code, or text that ends in a mark to escape, but no `_` inside a word."""


def _escape_line(text: str) -> str:
    """Return any text as one line of Markdown."""
    return _escape_inline(_escape_controls(" ".join(text.split())))


def _escape_blocks(text: str, lead: str = "") -> str:
    """Return any text as Markdown blocks, after the Markdown `lead`: on its line if possible."""
    body = "\n\n".join(filter(None, _split_blocks(_escape_controls(text))))
    gap = "\n\n" if re.match(r"`{3,}\n", body) else " "
    return f"{lead}{gap}{body}" if lead else body


def _code_fence(code: str, language: str = "") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))])
    return f"{fence}{language}\n{code}\n{fence}"


def _split_blocks(text: str) -> Iterator[str]:
    """Yield the text's paragraphs and code fences.

    A fence loses its language, since some languages, such as mermaid, are drawn with links.
    """
    end = 0
    for found in _FENCED.finditer(text):
        yield from _unfenced(text[end : found.start()])
        yield _code_fence(found[2].removesuffix("\n"))
        end = found.end()
    yield from _unfenced(text[end:])


def _unfenced(text: str) -> Iterator[str]:
    """Yield the paragraphs of text that has no fence.

    Only a fence keeps indentation, so one fence holds everything from the first indented paragraph
    to the last.
    """
    paragraphs = text.split("\n\n")
    indented = [index for index, paragraph in enumerate(paragraphs) if _INDENTED.search(paragraph)]
    first, after = (indented[0], indented[-1] + 1) if indented else (0, 0)
    yield from map(_paragraph, paragraphs[:first])
    if indented:
        yield _code_fence("\n\n".join(paragraphs[first:after]).strip("\n"))
    yield from map(_paragraph, paragraphs[after:])


def _paragraph(text: str) -> str:
    """Escape a paragraph. Two trailing spaces keep each of its line breaks."""
    return "  \n".join(_escape_inline(line.strip()) for line in text.split("\n") if line.strip())


def _escape_inline(text: str) -> str:
    return _INLINE.sub(lambda found: found["code"] or f"{found[0][:-1]}\\{found[0][-1]}", text)


def _escape_controls(text: str) -> str:
    return _CONTROL.sub(lambda found: f"\\x{ord(found[0]):02x}", text)
