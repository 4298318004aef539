"""Printing a Relay. What agents wrote stands behind a bar, so it cannot pass for Relay's words."""

from collections.abc import Iterator, Sequence

from rich.console import Console
from rich.text import Text

from relay.runs import narration
from relay_cli.terminal import one_line, out, plain_text
from relay_proto.planrelay.seat_views import RelayTurn
from relay_proto.planrelay.values import BUILDERS, SHORT_HASH_LENGTH, other_builder
from relay_proto.planrelay.views import HistoryEntry, RelayView

_STATUS_STYLES = {"agreed": "green", "unresolved": "red", "cancelled": "dim", "setup": "yellow"}
_SEAT_STYLES = {"agent_a": "cyan", "agent_b": "magenta"}
_CLOSED_BY = {
    "convergence": "Both have converged, and the discussion is closed.",
    "round_limit": "The rounds have run out, which is no agreement. The discussion is closed.",
}
_AWAITED = {"turn": "a turn", "contract": "the contract", "review": "a review"}


class DiscussionPrinter:
    """Prints each thing once, in the order in which it happened."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._shown: set[object] = set()
        self._states: dict[str, str] = {}
        self._turns: dict[str, RelayTurn] = {}
        self._told = 0

    def show(self, relay: RelayView, turns: Sequence[RelayTurn]) -> None:
        if self._is_new("head"):
            self._console.print(one_line(f"Relay {relay.id}: {relay.title}"), style="bold")
            a, b = (f"{one.name} in {one.repo}" for one in map(relay.builder, BUILDERS))
            self._console.print(one_line(f"{a}, and {b}"))
        self._turns |= {str(turn.turn): turn for turn in turns}
        for happening in relay.history[self._told :]:
            self._tell(relay, happening)
        self._told = len(relay.history)

    def show_changes(self, relay: RelayView) -> None:
        """What holds only for now, for whoever follows."""
        states = dict(_transient_states(relay))
        for about, sentence in states.items():
            if self._states.get(about) != sentence:
                self._console.print(one_line(f"· {sentence}"), style="dim")
        self._states = states

    def _tell(self, relay: RelayView, happening: HistoryEntry) -> None:
        subject, author = happening.subject, relay.contract_author
        match happening.kind:
            case "turn":
                self._turn(self._turns.pop(subject))
            case "note" | "concern" as kind:
                [remark] = (one for one in (*relay.notes, *relay.concerns) if one.id == subject)
                heading = f"{kind.title()} {subject}, from the {remark.written_by}"
                self._quote(heading, "yellow", remark.text)
            case "cleared":
                self._quote(f"Concern {subject} is cleared.", "yellow")
            case "closed":
                self._quote(_CLOSED_BY[subject], "bold")
            case "rounds":
                self._quote(f"The owner raises the limit to {subject} rounds.", "bold")
            case "revision":
                hash = relay.revisions[int(subject) - 1].hash[:SHORT_HASH_LENGTH]
                heading = f"{relay.builder(author).name} submits revision {subject} ({hash})"
                self._quote(heading, _SEAT_STYLES[author])
            case "accepted" | "rejected" as kind:
                reviewer, verb = (
                    other_builder(author),
                    "accepts" if kind == "accepted" else "rejects",
                )
                heading = f"{relay.builder(reviewer).name} {verb} revision {subject}"
                self._quote(heading, _SEAT_STYLES[reviewer], *happening.objections)

    def _turn(self, turn: RelayTurn) -> None:
        if self._is_new(("round", turn.round)):
            self._console.print(f"\nRound {turn.round}: {turn.round_name}", style="bold")
        converged = ", converged" * turn.converged
        self._quote(
            f"{turn.display_name} (turn {turn.turn}{converged})",
            _SEAT_STYLES[turn.seat],
            turn.message,
            *(f"Answers {answer.question_id}: {answer.text}" for answer in turn.answers),
            *(f"Asks {question.id}: {question.text}" for question in turn.questions),
        )

    def _quote(self, heading: str, style: str, *texts: str) -> None:
        self._console.print(f"\n{one_line(heading)}", style=style)
        for text in texts:
            for line in plain_text(text).split("\n"):
                self._console.print(Text.assemble(("│ ", style), line))

    def _is_new(self, thing: object) -> bool:
        is_new = thing not in self._shown
        self._shown.add(thing)
        return is_new


def status_text(status: str, stalled: bool) -> Text:
    return (
        Text(f"{status}, stalled", "red")
        if stalled
        else Text(status, _STATUS_STYLES.get(status, "cyan"))
    )


def print_summary(relay: RelayView) -> None:
    figures = [f"{relay.turns} of {relay.round_limit * 2} turns"]
    figures += [f"cost {narration.format_cost(relay.autopilot)}"] if relay.autopilot else []
    status = status_text(relay.status, relay.stalled)
    out.print(Text.assemble(f"\nRelay {relay.id}: ", status, f" ({', '.join(figures)})"))
    for sentence in _summary_sentences(relay):
        out.print(one_line(sentence))
    for way in _next_steps(relay):
        out.print(way, style="dim")


def _transient_states(relay: RelayView) -> Iterator[tuple[str, str]]:
    if awaited := _describe_wait(relay):
        yield "awaited", awaited
    if flown := relay.autopilot:
        if flown.usage.output_tokens:
            yield "cost", f"Cost so far: {narration.format_cost(flown)}"
        for pilot in flown.pilots.values():
            if pilot.blocked:
                way_on = f"Answer it with `relay attach {pilot.agent}`."
                yield pilot.agent, f"{pilot.agent} is blocked. {pilot.blocked} {way_on}"


def _describe_wait(relay: RelayView) -> str | None:
    absent = [relay.seats[seat].display_name for seat in BUILDERS if not relay.seats[seat].joined]
    if absent and relay.status in ("setup", "discussing", "drafting"):
        return f"Waiting for {' and '.join(absent)} to join."
    if relay.waiting_for and relay.due:
        silence = " It has stalled." if relay.stalled else " It was reminded." * relay.reminded
        name = relay.builder(relay.waiting_for).name
        return f"Waiting for {_AWAITED[relay.due]} from {name}.{silence}"
    if relay.status == "drafting":
        ids = ", ".join(concern.id for concern in relay.concerns if concern.open)
        return f"Both accept the contract. Waiting for {ids} to be cleared."
    return None


def _summary_sentences(relay: RelayView) -> Iterator[str]:
    yield from filter(None, [_describe_wait(relay)])
    yield from (f"Left open: {text}" for text in relay.left_open)
    if relay.status == "agreed":
        granted = ", ".join(flag for flag, is_set in relay.authorizations if is_set)
        yield f"Contract {relay.contract_hash}. Authorized: {granted or 'nothing yet'}."
    if (flown := relay.autopilot) and flown.stopped_by != "finished":
        yield f"Autopilot is {flown.state}. {flown.reason or ''}"


def _next_steps(relay: RelayView) -> Iterator[str]:
    command = "relay planrelay {} " + relay.id
    if relay.status == "agreed":
        yield f"Read it:   {command.format('export')}"
        if relay.authorizations.implement:
            yield f"Build it:  {command.format('implement')}"
        else:
            yield f"Allow it:  {command.format('authorize')} --implement"
    elif relay.status == "unresolved":
        yield f"Go on:  {command.format('rounds')} 2"
    elif relay.status != "cancelled" and relay.autopilot:
        yield f"Go on:  {command.format('run' if relay.autopilot.state == 'stopped' else 'watch')}"
