"""The rules for taking a turn in a Relay's discussion."""

from datetime import datetime

from relay_domain.planrelay.guidance import next_action
from relay_domain.planrelay.state import Relay
from relay_proto.errors import (
    DiscussionOver,
    Forbidden,
    InvalidRequest,
    LimitExceeded,
    NotYourTurn,
    OpenQuestions,
    StaleTurn,
    TooManyQuestions,
)
from relay_proto.faults import Fault
from relay_proto.planrelay.commands import SubmitTurn
from relay_proto.planrelay.events import TurnTaken
from relay_proto.planrelay.requests import TurnRequest
from relay_proto.planrelay.values import BUILDERS, ParticipantRole, TurnQuestion
from relay_proto.streams import Event

MAX_TURN_CHARACTERS = 40_000
"""The most text in a turn, so that it fits in one event even at six bytes a character."""
_AGAIN = "Your turn is not used up: submit it again."


def submit_turn(relay: Relay, command: SubmitTurn, now: datetime) -> list[Event]:
    """Check a builder's turn, and store it. Sending a stored turn again changes nothing."""
    role = command.by.role
    turn = command.request
    if _is_stored(relay, role, turn):
        return []
    if relay.status not in ("setup", "discussing"):
        raise DiscussionOver(f"The discussion is closed. {next_action(relay, role)}")
    if role not in BUILDERS:
        raise Forbidden("Only the two builders take turns. To be heard, post a note.")
    if not relay.due_from(role):
        raise NotYourTurn(f"It is not your turn. {next_action(relay, role)}")
    if turn.turn != relay.next_turn:
        raise StaleTurn(
            f"This is turn {relay.next_turn}, not {turn.turn}. {next_action(relay, role)}"
        )
    most = relay.setup.max_questions_per_turn
    if len(turn.questions) > most:
        raise TooManyQuestions(
            f"The turn asks {len(turn.questions)}, and the limit is {most} "
            f"(max_questions_per_turn). Keep what you cannot find out yourself. {_AGAIN}"
        )
    _check_answers(relay, turn)
    _check_convergence(relay, turn)
    _check_size(turn)
    numbered = enumerate(turn.questions, start=len(relay.questions) + 1)
    questions = [TurnQuestion(id=f"Q{number}", text=text) for number, text in numbered]
    return [TurnTaken(**dict(turn) | {"questions": questions}, seat=relay.speaker)]


def _is_stored(relay: Relay, role: ParticipantRole, turn: TurnRequest) -> bool:
    if not 1 <= turn.turn <= len(relay.turns):
        return False
    taken = relay.turns[turn.turn - 1].taken
    stored = (
        taken.seat,
        taken.message,
        tuple(question.text for question in taken.questions),
        taken.answers,
    )
    sent = (role, turn.message, turn.questions, turn.answers)
    return stored == sent and taken.converged == turn.converged


def _check_answers(relay: Relay, turn: TurnRequest) -> None:
    """Refuse answers to unknown or own questions. A second answer may correct the first."""
    open_ids = ", ".join(relay.unanswered_by(relay.speaker)) or "none"
    faults = []
    for index, answer in enumerate(turn.answers):
        asked = relay.questions.get(answer.question_id)
        if not asked or asked.by == relay.speaker:
            message = f"{answer.question_id!r} was not put to you. Open to you: {open_ids}."
            faults.append(Fault(path=f"answers.{index}.question_id", message=message))
    if faults:
        raise InvalidRequest(f"An answer names no question of yours. {_AGAIN}", faults)


def _check_convergence(relay: Relay, turn: TurnRequest) -> None:
    if not turn.converged:
        return
    answered = {answer.question_id for answer in turn.answers}
    if left := [id for id in relay.unanswered_by(relay.speaker) if id not in answered]:
        raise OpenQuestions(
            f"You cannot converge before you have answered {', '.join(left)}. Add that to "
            f'"answers": [{{"question_id", "text"}}], or leave "converged" out. {_AGAIN}'
        )
    if turn.questions:
        raise OpenQuestions(
            f'You cannot converge while you ask. Leave "questions" or "converged" out. {_AGAIN}'
        )


def _check_size(turn: TurnRequest) -> None:
    texts = [turn.message, *turn.questions, *(answer.text for answer in turn.answers)]
    size = sum(map(len, texts))
    if size > MAX_TURN_CHARACTERS:
        raise LimitExceeded(
            f"The message, questions and answers have {size} characters together, over the limit "
            f"of {MAX_TURN_CHARACTERS}. Shorten them. {_AGAIN}"
        )
