"""Prints a Relay: its discussion, and a summary of how it stands.

What an agent wrote is quoted behind a bar, so that it cannot pass for the CLI's own words.
"""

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
    """Prints each entry of a Relay's history once and in order, across any number of calls."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._has_printed_heading = False
        self._printed_rounds: set[int] = set()
        self._states: dict[str, str] = {}
        self._unprinted_turns: dict[str, RelayTurn] = {}
        self._printed_entries = 0

    def show(self, relay: RelayView, turns: Sequence[RelayTurn]) -> None:
        """Print what has happened since the last call. `turns` must include every new turn."""
        if not self._has_printed_heading:
            self._has_printed_heading = True
            self._console.print(one_line(f"Relay {relay.id}: {relay.title}"), style="bold")
            builders = map(relay.builder, BUILDERS)
            names = ", and ".join(f"{builder.name} in {builder.repo}" for builder in builders)
            self._console.print(one_line(names))
        self._unprinted_turns |= {str(turn.turn): turn for turn in turns}
        for entry in relay.history[self._printed_entries :]:
            self._print_entry(relay, entry)
        self._printed_entries = len(relay.history)

    def show_transient_states(self, relay: RelayView) -> None:
        """Print what has changed of the states that the history lacks, such as who is awaited."""
        states = dict(_transient_states(relay))
        for key, sentence in states.items():
            if self._states.get(key) != sentence:
                self._console.print(one_line(f"· {sentence}"), style="dim")
        self._states = states

    def _print_entry(self, relay: RelayView, entry: HistoryEntry) -> None:
        subject = entry.subject
        author = relay.contract_author
        match entry.kind:
            case "turn":
                self._print_turn(self._unprinted_turns.pop(subject))
            case "note" | "concern" as kind:
                remarks = {remark.id: remark for remark in (*relay.notes, *relay.concerns)}
                remark = remarks[subject]
                heading = f"{kind.title()} {subject}, from the {remark.written_by}"
                self._print_quote(heading, "yellow", remark.text)
            case "cleared":
                self._print_quote(f"Concern {subject} is cleared.", "yellow")
            case "closed":
                self._print_quote(_CLOSED_BY[subject], "bold")
            case "rounds":
                self._print_quote(f"The owner raises the limit to {subject} rounds.", "bold")
            case "revision":
                hash = relay.revisions[int(subject) - 1].hash[:SHORT_HASH_LENGTH]
                heading = f"{relay.builder(author).name} submits revision {subject} ({hash})"
                self._print_quote(heading, _SEAT_STYLES[author])
            case "accepted" | "rejected" as kind:
                reviewer = other_builder(author)
                verb = "accepts" if kind == "accepted" else "rejects"
                heading = f"{relay.builder(reviewer).name} {verb} revision {subject}"
                self._print_quote(heading, _SEAT_STYLES[reviewer], *entry.objections)

    def _print_turn(self, turn: RelayTurn) -> None:
        if turn.round not in self._printed_rounds:
            self._printed_rounds.add(turn.round)
            self._console.print(f"\nRound {turn.round}: {turn.round_name}", style="bold")
        converged = ", converged" if turn.converged else ""
        self._print_quote(
            f"{turn.display_name} (turn {turn.turn}{converged})",
            _SEAT_STYLES[turn.seat],
            turn.message,
            *(f"Answers {answer.question_id}: {answer.text}" for answer in turn.answers),
            *(f"Asks {question.id}: {question.text}" for question in turn.questions),
        )

    def _print_quote(self, heading: str, style: str, *texts: str) -> None:
        self._console.print(f"\n{one_line(heading)}", style=style)
        for text in texts:
            for line in plain_text(text).split("\n"):
                self._console.print(Text.assemble(("│ ", style), line))


def status_text(status: str, stalled: bool) -> Text:
    """Return a Relay's status, in its colour."""
    if stalled:
        return Text(f"{status}, stalled", "red")
    return Text(status, _STATUS_STYLES.get(status, "cyan"))


def print_summary(relay: RelayView) -> None:
    """Print how a Relay stands, and the commands that can take it further."""
    figures = [f"{relay.turns} of {relay.round_limit * 2} turns"]
    if relay.autopilot:
        figures.append(f"cost {narration.format_cost(relay.autopilot)}")
    status = status_text(relay.status, relay.stalled)
    out.print(Text.assemble(f"\nRelay {relay.id}: ", status, f" ({', '.join(figures)})"))
    for sentence in _summary_sentences(relay):
        out.print(one_line(sentence))
    for hint in _next_steps(relay):
        out.print(hint, style="dim")


def _transient_states(relay: RelayView) -> Iterator[tuple[str, str]]:
    """Yield a key and a sentence for who is awaited, for the cost, and for each blocked agent."""
    if awaited := _describe_wait(relay):
        yield "awaited", awaited
    if autopilot := relay.autopilot:
        if autopilot.usage.output_tokens:
            yield "cost", f"Cost so far: {narration.format_cost(autopilot)}"
        for seated in autopilot.pilots.values():
            if seated.blocked:
                hint = f"Answer it with `relay attach {seated.agent}`."
                yield seated.agent, f"{seated.agent} is blocked. {seated.blocked} {hint}"


def _describe_wait(relay: RelayView) -> str | None:
    """Return a sentence on what the Relay is waiting for, or None if it waits for nothing."""
    absent = [relay.seats[seat].display_name for seat in BUILDERS if not relay.seats[seat].joined]
    if absent and relay.status in ("setup", "discussing", "drafting"):
        return f"Waiting for {' and '.join(absent)} to join."
    if relay.waiting_for and relay.due:
        silence = ""
        if relay.stalled:
            silence = " It has stalled."
        elif relay.reminded:
            silence = " It was reminded."
        name = relay.builder(relay.waiting_for).name
        return f"Waiting for {_AWAITED[relay.due]} from {name}.{silence}"
    if relay.status == "drafting":
        ids = ", ".join(concern.id for concern in relay.concerns if concern.open)
        return f"Both accept the contract. Waiting for {ids} to be cleared."
    return None


def _summary_sentences(relay: RelayView) -> Iterator[str]:
    if awaited := _describe_wait(relay):
        yield awaited
    yield from (f"Left open: {text}" for text in relay.left_open)
    if relay.status == "agreed":
        granted = ", ".join(flag for flag, is_set in relay.authorizations if is_set)
        yield f"Contract {relay.contract_hash}. Authorized: {granted or 'nothing yet'}."
    autopilot = relay.autopilot
    if autopilot and autopilot.stopped_by != "finished":
        yield f"Autopilot is {autopilot.state}. {autopilot.reason or ''}"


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
