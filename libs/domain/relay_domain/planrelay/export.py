"""A contract as a document of its own, whole or for one repository."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from relay_domain.planrelay import markdown, views
from relay_domain.planrelay.state import Relay
from relay_proto import jsontext
from relay_proto.errors import NotFound, did_you_mean
from relay_proto.planrelay.contract import Contract, Interface, Task
from relay_proto.planrelay.values import BUILDERS
from relay_proto.planrelay.views import RelayView
from relay_proto.streams import Stream


def parts(relay: Relay, stream: Stream) -> tuple[RelayView, Contract]:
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
        _item(
            markdown.blocks(one.text, f"**{markdown.line(one.id)}**"),
            *_labelled("Why", one.rationale),
        )
        for one in contract.decisions
    )
    coverage = (
        _item(
            markdown.blocks(one.text, f"**{one.id}**"),
            f"Settled by: {_ids(contract.coverage[one.id])}",
        )
        for one in relay.requirements
    )
    blocks = [
        f"# {markdown.line(relay.title)}" + (f": {markdown.line(repo)}" if repo else ""),
        *_standing(relay),
        *_section("Summary", [markdown.blocks(contract.summary)]),
        *_section("Decisions", decisions),
        *_section(
            "Interfaces", (block for one in contract.interfaces for block in _interface(one))
        ),
        *_section("Tasks", (_task(relay, task) for task in own)),
        *_section("Waits for", (_task(relay, task) for task in awaited)),
        *_section("Risks", (_item(markdown.blocks(risk)) for risk in contract.risks)),
        *_section("Requirements", coverage),
        *_section("Left open", (_item(markdown.blocks(text)) for text in relay.left_open)),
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


def _standing(relay: RelayView) -> Iterator[str]:
    a, b = (
        f"{markdown.line(one.name)} ({markdown.line(one.repo)})"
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


def _interface(interface: Interface) -> Iterator[str]:
    yield f"### {markdown.line(interface.id)}"
    yield from _labelled("Provider", interface.provider)
    yield from _labelled("Consumer", interface.consumer)
    yield from filter(None, [markdown.blocks(interface.description)])
    for label, value in (("Schema", interface.json_schema), ("Example", interface.example)):
        if value is not None:
            yield f"{label}:"
            yield markdown.fenced(jsontext.dump(value, indent=2), "json")


def _task(relay: RelayView, task: Task) -> str:
    after = f", after {_ids(task.depends_on)}" if task.depends_on else ""
    return _item(
        markdown.blocks(task.title, f"**{markdown.line(task.id)}**"),
        f"By {markdown.line(relay.builder(task.agent).name)} in {markdown.line(task.repo)}{after}.",
        *filter(
            None, ["\n".join(_item(markdown.blocks(check, "[ ]")) for check in task.acceptance)]
        ),
    )


def _labelled(label: str, text: str) -> list[str]:
    return [markdown.blocks(text, f"{label}:")] if text else []


def _item(*paragraphs: str) -> str:
    return "- " + re.sub(r"\n(?=.)", "\n  ", "\n\n".join(paragraphs))


def _ids(ids: Iterable[str]) -> str:
    return ", ".join(map(markdown.line, ids))
