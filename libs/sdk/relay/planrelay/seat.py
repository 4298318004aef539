"""`Seat`, with which a Python program takes part in a Relay.

Its methods have the names and the meaning of the MCP tools that an agent in a seat has.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from relay.caller import GatewayClient, ModelT, as_json_value, path_segment
from relay.planrelay.handle import relay_path
from relay_proto.planrelay.contract import Contract
from relay_proto.planrelay.seat_views import (
    ContractPreflight,
    ContractReceipt,
    ContractView,
    RelayTranscript,
    RemarkReceipt,
    SeatAccess,
    TaskView,
    TurnReceipt,
)


@dataclass(frozen=True)
class Seat:
    """One seat in a Relay, from `PlanRelay.join`.

    Every answer has a `next_action` that says what to do next, and so does every refusal.
    """

    _gateway: GatewayClient = field(repr=False)
    access: SeatAccess = field(repr=False)
    """The seat's `token`, `relay_id` and `seat`, and the MCP settings for its client."""

    @staticmethod
    async def redeem(line: GatewayClient, code: str, client: str | None) -> "Seat":
        """Exchange an invitation for its seat. Call `PlanRelay.join`, which calls this."""
        body = {"code": code, "client": client}
        access = await line.call(SeatAccess, "POST", "/v1/invitations/redeem", body)
        url = line.target.url or access.mcp_url.removesuffix("/mcp")
        as_seat = replace(line.target, url=url, token=access.token)
        return Seat(replace(line, target=as_seat), access)

    async def get_task(self) -> TaskView:
        """Return the objective, the requirements, the round's goal and the open questions.

        The answer also has the owner's notes, the open concerns and the three authorizations.
        """
        return await self._call(TaskView, "GET", "task")

    async def wait_for_turn(
        self, after: int = 0, wait: float = 25, since: int | None = None
    ) -> RelayTranscript:
        """Wait for news, and return the transcript.

        The call returns at once if it is your turn to act. Pass the last answer's `after` and
        `since`, so that you do not wait for what has happened in between.

        Args:
            after: Leave out the turns up to this number.
            wait: The seconds to wait, at most 50.
            since: The last answer's `since`.
        """
        return await self._call(
            RelayTranscript, "GET", "turns", after=after, wait=wait, since=since, until_due=True
        )

    async def submit_turn(
        self,
        turn: int,
        message: str,
        *,
        questions: Sequence[str] = (),
        answers: Mapping[str, str] | None = None,
        converged: bool = False,
    ) -> TurnReceipt:
        """Take your turn. A refused turn is not used up, and a repeated turn counts once.

        Args:
            turn: The turn's number, which must be the next, counted from 1.
            message: What you say, in up to 20,000 characters.
            questions: Questions for the other agent, up to the Relay's `max_questions_per_turn`.
            answers: Your answers to the other agent's questions, by their ids.
            converged: Whether you have nothing left to settle. Two such turns in a row close the
                discussion. You cannot converge while you ask a question, or leave one unanswered.
        """
        body = {
            "turn": turn,
            "message": message,
            "questions": questions,
            "answers": [
                {"question_id": question_id, "text": text}
                for question_id, text in (answers or {}).items()
            ],
            "converged": converged,
        }
        return await self._call(TurnReceipt, "POST", "turns", body)

    async def preflight_contract(self, draft: Mapping[str, Any] | Contract) -> ContractPreflight:
        """Check a draft of the contract, and return its faults. Nothing is stored."""
        return await self._call(
            ContractPreflight, "POST", "contract/preflight", as_json_value(draft)
        )

    async def submit_contract(self, draft: Mapping[str, Any] | Contract) -> ContractReceipt:
        """Submit a revision of the contract, which also counts as your acceptance.

        Only the contract's author may. A new revision clears earlier acceptances and
        authorizations.

        Returns:
            A receipt with the revision's `hash`.

        Raises:
            InvalidContract: The draft has faults, which the error lists.
        """
        return await self._call(ContractReceipt, "PUT", "contract", as_json_value(draft))

    async def get_contract(self, hash: str | None = None) -> ContractView:
        """Return the latest revision of the contract, or the revision with this `hash`."""
        return await self._call(ContractView, "GET", "contract", hash=hash)

    async def review_contract(
        self, hash: str, accept: bool, objections: Sequence[str] = ()
    ) -> ContractReceipt:
        """Accept or reject the other agent's revision of the contract.

        Args:
            hash: The hash of the revision, which must be the latest.
            accept: Whether you accept. The Relay is then `agreed`, unless a concern is open.
            objections: Why you reject. A rejection needs an objection, and an acceptance takes
                none.
        """
        body = {"hash": hash, "accept": accept, "objections": objections}
        return await self._call(ContractReceipt, "POST", "contract/review", body)

    async def post_note(self, text: str) -> RemarkReceipt:
        """Post a note for the agents, as the moderator. It uses no turn."""
        return await self._call(RemarkReceipt, "POST", "notes", {"text": text})

    async def raise_concern(self, text: str) -> RemarkReceipt:
        """Raise a concern, as the moderator. An open concern blocks an agreement."""
        return await self._call(RemarkReceipt, "POST", "concerns", {"text": text})

    async def clear_concern(self, concern_id: str) -> RemarkReceipt:
        """Clear a concern, as the moderator."""
        route = f"concerns/{path_segment(concern_id, 'concern')}/clear"
        return await self._call(RemarkReceipt, "POST", route, {})

    async def _call(
        self,
        answer: type[ModelT],
        method: str,
        route: str,
        body: Mapping[str, Any] | None = None,
        **params: Any,
    ) -> ModelT:
        path = f"{relay_path(self.access.relay_id)}/{route}"
        return await self._gateway.call(answer, method, path, body, **params)
