"""A contract as a document of its own, whole or for one repository."""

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
    """What an export is made from: the latest revision, whether or not it is agreed."""
    return views.overview(relay, stream), views.contract(relay, "owner").contract


def as_json(relay: RelayView, contract: Contract, repo: str | None) -> dict[str, Any]:
    """A repository's part has all but the other's tasks. Those that it needs are in `waits_for`."""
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
    own, awaited = _tasks_of(relay, contract, repo)
    decisions = (
        _list_item(
            _escape_blocks(one.text, f"**{_escape_line(one.id)}**"),
            *_labelled("Why", one.rationale),
        )
        for one in contract.decisions
    )
    coverage = (
        _list_item(
            _escape_blocks(one.text, f"**{one.id}**"),
            f"Settled by: {_id_list(contract.coverage[one.id])}",
        )
        for one in relay.requirements
    )
    blocks = [
        f"# {_escape_line(relay.title)}" + (f": {_escape_line(repo)}" if repo else ""),
        *_status_lines(relay),
        *_section("Summary", [_escape_blocks(contract.summary)]),
        *_section("Decisions", decisions),
        *_section(
            "Interfaces", (block for one in contract.interfaces for block in _interface_blocks(one))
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
    if repo not in (None, *(repos := [relay.agent_a.repo, relay.agent_b.repo])):
        raise NotFound(f"This Relay has no repository {repo!r}.{did_you_mean(str(repo), repos)}")
    own = [task for task in contract.tasks if repo in (None, task.repo)]
    needed = {id for task in own for id in task.depends_on} - {task.id for task in own}
    return own, [task for task in contract.tasks if task.id in needed]


def _status_lines(relay: RelayView) -> Iterator[str]:
    a, b = (
        f"{_escape_line(one.name)} ({_escape_line(one.repo)})"
        for one in (relay.agent_a, relay.agent_b)
    )
    if relay.status == "agreed":
        granted = [flag for flag, is_set in relay.authorizations if is_set]
        yield f"Agreed by {a} and {b}. Authorized: {', '.join(granted) or 'nothing yet'}."
    else:
        yield f"**Not agreed.** The Relay between {a} and {b} is `{relay.status}`."
    yield f"Revision {len(relay.revisions)} of Relay `{relay.id}`: `{relay.revisions[-1].hash}`"


def _section(title: str, blocks: Iterable[str]) -> list[str]:
    listed = list(blocks)
    return [f"## {title}", *listed] if listed else []


def _interface_blocks(interface: Interface) -> Iterator[str]:
    yield f"### {_escape_line(interface.id)}"
    yield from _labelled("Provider", interface.provider)
    yield from _labelled("Consumer", interface.consumer)
    yield from filter(None, [_escape_blocks(interface.description)])
    for label, value in (("Schema", interface.json_schema), ("Example", interface.example)):
        if value is not None:
            yield f"{label}:"
            yield _code_fence(jsontext.dump(value, indent=2), "json")


def _task_item(relay: RelayView, task: Task) -> str:
    after = f", after {_id_list(task.depends_on)}" if task.depends_on else ""
    return _list_item(
        _escape_blocks(task.title, f"**{_escape_line(task.id)}**"),
        f"By {_escape_line(relay.builder(task.agent).name)} in {_escape_line(task.repo)}{after}.",
        *filter(
            None, ["\n".join(_list_item(_escape_blocks(check, "[ ]")) for check in task.acceptance)]
        ),
    )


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
"""A span of code, or what ends in a mark to escape. An underscore inside a word is no mark."""


def _escape_line(text: str) -> str:
    return _escape_inline(_escape_controls(" ".join(text.split())))


def _escape_blocks(text: str, lead: str = "") -> str:
    """`lead` is Markdown that comes before it, on the same line if it can."""
    body = "\n\n".join(filter(None, _split_blocks(_escape_controls(text))))
    gap = "\n\n" if re.match(r"`{3,}\n", body) else " "
    return f"{lead}{gap}{body}" if lead else body


def _code_fence(code: str, language: str = "") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))])
    return f"{fence}{language}\n{code}\n{fence}"


def _split_blocks(text: str) -> Iterator[str]:
    """A fence loses its language, since some, like mermaid, are drawn with links of their own."""
    end = 0
    for found in _FENCED.finditer(text):
        yield from _unfenced(text[end : found.start()])
        yield _code_fence(found[2].removesuffix("\n"))
        end = found.end()
    yield from _unfenced(text[end:])


def _unfenced(text: str) -> Iterator[str]:
    """Only a fence keeps indentation. One holds all from the first such paragraph to the last."""
    paragraphs = text.split("\n\n")
    indented = [n for n, one in enumerate(paragraphs) if _INDENTED.search(one)]
    first, after = (indented[0], indented[-1] + 1) if indented else (0, 0)
    yield from map(_paragraph, paragraphs[:first])
    if indented:
        yield _code_fence("\n\n".join(paragraphs[first:after]).strip("\n"))
    yield from map(_paragraph, paragraphs[after:])


def _paragraph(text: str) -> str:
    """Two spaces keep the end of each line."""
    return "  \n".join(_escape_inline(one.strip()) for one in text.split("\n") if one.strip())


def _escape_inline(text: str) -> str:
    return _INLINE.sub(lambda found: found["code"] or f"{found[0][:-1]}\\{found[0][-1]}", text)


def _escape_controls(text: str) -> str:
    return _CONTROL.sub(lambda found: f"\\x{ord(found[0]):02x}", text)
