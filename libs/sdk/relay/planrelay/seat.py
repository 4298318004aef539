"""A seat in a Relay. Its methods are the seat's tools."""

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
    _line: GatewayClient = field(repr=False)
    access: SeatAccess = field(repr=False)
    """Its `token`, `relay_id` and `seat`, and the MCP settings for its client."""

    @staticmethod
    async def redeem(line: GatewayClient, code: str, client: str | None) -> "Seat":
        body = {"code": code, "client": client}
        access = await line.call(SeatAccess, "POST", "/v1/invitations/redeem", body)
        url = line.target.url or access.mcp_url.removesuffix("/mcp")
        return Seat(replace(line, target=replace(line.target, url=url, token=access.token)), access)

    async def get_task(self) -> TaskView:
        return await self._call(TaskView, "GET", "task")

    async def wait_for_turn(
        self, after: int = 0, wait: float = 25, since: int | None = None
    ) -> RelayTranscript:
        """Pass the last answer's `after` and `since`, so that nothing in between is waited for."""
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
        """`answers` are by their questions' ids."""
        listed = [{"question_id": id, "text": text} for id, text in (answers or {}).items()]
        body = {"turn": turn, "message": message, "questions": questions, "answers": listed}
        return await self._call(TurnReceipt, "POST", "turns", {**body, "converged": converged})

    async def preflight_contract(self, draft: Mapping[str, Any] | Contract) -> ContractPreflight:
        return await self._call(
            ContractPreflight, "POST", "contract/preflight", as_json_value(draft)
        )

    async def submit_contract(self, draft: Mapping[str, Any] | Contract) -> ContractReceipt:
        return await self._call(ContractReceipt, "PUT", "contract", as_json_value(draft))

    async def get_contract(self, hash: str | None = None) -> ContractView:
        return await self._call(ContractView, "GET", "contract", hash=hash)

    async def review_contract(
        self, hash: str, accept: bool, objections: Sequence[str] = ()
    ) -> ContractReceipt:
        body = {"hash": hash, "accept": accept, "objections": objections}
        return await self._call(ContractReceipt, "POST", "contract/review", body)

    async def post_note(self, text: str) -> RemarkReceipt:
        return await self._call(RemarkReceipt, "POST", "notes", {"text": text})

    async def raise_concern(self, text: str) -> RemarkReceipt:
        return await self._call(RemarkReceipt, "POST", "concerns", {"text": text})

    async def clear_concern(self, concern_id: str) -> RemarkReceipt:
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
        return await self._line.call(answer, method, path, body, **params)
