"""A seat in a Relay. Its methods are the seat's tools."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from relay.caller import ModelT, segment
from relay.planrelay.line import Line, plain, relay_path
from relay_proto.planrelay import views
from relay_proto.planrelay.contract import Contract


@dataclass(frozen=True)
class Seat:
    _line: Line = field(repr=False)
    access: views.SeatAccess = field(repr=False)
    """Its `token`, `relay_id` and `seat`, and the MCP settings for its client."""

    @staticmethod
    async def redeem(line: Line, code: str, client: str | None) -> "Seat":
        body = {"code": code, "client": client}
        access = await line.call(views.SeatAccess, "POST", "/v1/invitations/redeem", body)
        url = line.target.url or access.mcp_url.removesuffix("/mcp")
        return Seat(replace(line, target=replace(line.target, url=url, token=access.token)), access)

    async def get_task(self) -> views.TaskView:
        return await self._call(views.TaskView, "GET", "task")

    async def wait_for_turn(
        self, after: int = 0, wait: float = 25, since: int | None = None
    ) -> views.Transcript:
        """Pass the last answer's `after` and `since`, so that nothing in between is waited for."""
        return await self._call(
            views.Transcript, "GET", "turns", after=after, wait=wait, since=since, until_due=True
        )

    async def submit_turn(
        self,
        turn: int,
        message: str,
        *,
        questions: Sequence[str] = (),
        answers: Mapping[str, str] | None = None,
        converged: bool = False,
    ) -> views.TurnReceipt:
        """`answers` are by their questions' ids."""
        listed = [{"question_id": id, "text": text} for id, text in (answers or {}).items()]
        body = {"turn": turn, "message": message, "questions": questions, "answers": listed}
        return await self._call(
            views.TurnReceipt, "POST", "turns", {**body, "converged": converged}
        )

    async def preflight_contract(self, draft: Mapping[str, Any] | Contract) -> views.Preflight:
        return await self._call(views.Preflight, "POST", "contract/preflight", plain(draft))

    async def submit_contract(self, draft: Mapping[str, Any] | Contract) -> views.ContractReceipt:
        return await self._call(views.ContractReceipt, "PUT", "contract", plain(draft))

    async def get_contract(self, hash: str | None = None) -> views.ContractView:
        return await self._call(views.ContractView, "GET", "contract", hash=hash)

    async def review_contract(
        self, hash: str, accept: bool, objections: Sequence[str] = ()
    ) -> views.ContractReceipt:
        body = {"hash": hash, "accept": accept, "objections": objections}
        return await self._call(views.ContractReceipt, "POST", "contract/review", body)

    async def post_note(self, text: str) -> views.RemarkReceipt:
        return await self._call(views.RemarkReceipt, "POST", "notes", {"text": text})

    async def raise_concern(self, text: str) -> views.RemarkReceipt:
        return await self._call(views.RemarkReceipt, "POST", "concerns", {"text": text})

    async def clear_concern(self, concern_id: str) -> views.RemarkReceipt:
        route = f"concerns/{segment(concern_id, 'concern')}/clear"
        return await self._call(views.RemarkReceipt, "POST", route, {})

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
