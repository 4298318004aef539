"""The tools of a Relay's seats. The owner has them too, and names the Relay."""

import asyncio
import time
from typing import Any

from pydantic import ConfigDict, Field

from relay_gateway.calls import Call
from relay_gateway.mcp.tool import LONGEST_WAIT_SECONDS, Tool, WritingTool, schema_for_models
from relay_gateway.planrelay import invitations
from relay_gateway.planrelay import queries as reading
from relay_gateway.planrelay.actions import act, as_draft
from relay_gateway.planrelay.queries import DEFAULT_WAIT_SECONDS, Place, locate
from relay_platform.outages import LONGEST_PAUSE_SECONDS, OUTAGE_ERRORS
from relay_proto.model import Model
from relay_proto.planrelay import commands, views
from relay_proto.planrelay.contract import Contract
from relay_proto.planrelay.requests import ContractReviewRequest, RemarkRequest, TurnRequest
from relay_proto.planrelay.seat_views import (
    ContractPreflight,
    ContractReceipt,
    ContractView,
    RelayTranscript,
    RemarkReceipt,
    TaskView,
    TurnReceipt,
)
from relay_proto.planrelay.values import RelaySetup

TRANSCRIPT_BYTES = 40_000
"""Clients cut a longer result short."""
OUTAGE_PATIENCE_SECONDS = 25
"""A call that fails costs the agent a round with its model, so a restart is waited out here."""


class SeatTool(Tool):
    relay_id: str | None = None

    @classmethod
    async def input_schema(cls, call: Call) -> dict[str, Any]:
        schema = await super().input_schema(call)
        if call.seat:
            del schema["properties"]["relay_id"]
        return schema

    async def run(self, call: Call) -> Model:
        deadline = time.monotonic() + OUTAGE_PATIENCE_SECONDS
        while True:
            try:
                return await self.act(call, await locate(call, self.relay_id))
            except OUTAGE_ERRORS:
                if time.monotonic() > deadline or call.platform.draining:
                    raise
            await asyncio.sleep(LONGEST_PAUSE_SECONDS)

    async def act(self, call: Call, place: Place) -> Model:
        raise NotImplementedError


class GetTask(SeatTool):
    """Your task: the objective, the requirements, the round's goal, and your `next_action`.

    Call it first, and whenever you are unsure what to do.
    """

    tool_name = "get_task"

    async def act(self, call: Call, place: Place) -> TaskView:
        return await reading.task(call, place)


class WaitForTurn(SeatTool):
    """Read the turns that follow turn `after`. With none, and nothing due from you, it waits.

    It uses nothing up. With after=0 it gives the discussion from its start.
    """

    tool_name = "wait_for_turn"
    after: int = Field(default=0, ge=0, description="The last turn that you have read.")
    since: int | None = Field(default=None, ge=0, description="As your `next_action` gives it.")
    wait: float = Field(default=DEFAULT_WAIT_SECONDS, ge=0, description="Seconds, up to 50.")

    async def act(self, call: Call, place: Place) -> RelayTranscript:
        wait = min(self.wait, LONGEST_WAIT_SECONDS)
        return await reading.transcript(
            call, place, self.after, wait, until_due=True, since=self.since, room=TRANSCRIPT_BYTES
        )


class SubmitTurn(TurnRequest, SeatTool, WritingTool):
    """Take your turn. A refused turn is not used up, and one that is sent twice counts once."""

    tool_name = "submit_turn"

    async def act(self, call: Call, place: Place) -> TurnReceipt:
        return await act(call, place, commands.SubmitTurn, request=self.only(TurnRequest))


class _WithDraft(SeatTool):
    """The contract's fields are left to the validator, which tells all their faults at once."""

    model_config = ConfigDict(extra="allow")

    @classmethod
    async def input_schema(cls, call: Call) -> dict[str, Any]:
        own, contract = await super().input_schema(call), schema_for_models(Contract)
        return contract | {"properties": contract["properties"] | own["properties"]}

    @property
    def draft(self) -> str:
        return as_draft(self.model_extra or {})


class PreflightContract(_WithDraft):
    """Check a draft of the contract, and get every fault with its path. Nothing is stored."""

    tool_name = "preflight_contract"

    async def act(self, call: Call, place: Place) -> ContractPreflight:
        return await act(call, place, commands.PreflightContract, draft=self.draft)


class SubmitContract(WritingTool, _WithDraft):
    """Submit the whole contract, as its author. That counts as your acceptance of it."""

    tool_name = "submit_contract"

    async def act(self, call: Call, place: Place) -> ContractReceipt:
        return await act(call, place, commands.SubmitContract, draft=self.draft)


class GetContract(SeatTool):
    """Read the latest revision of the contract, with its `hash` and any `objections`."""

    tool_name = "get_contract"
    hash: str | None = Field(default=None, description="To read an earlier revision.")

    async def act(self, call: Call, place: Place) -> ContractView:
        return await reading.contract(call, place, self.hash)


class ReviewContract(ContractReviewRequest, SeatTool, WritingTool):
    """Accept the author's contract, which binds you, or reject it with objections."""

    tool_name = "review_contract"

    async def act(self, call: Call, place: Place) -> ContractReceipt:
        return await act(
            call, place, commands.ReviewContract, request=self.only(ContractReviewRequest)
        )


class PostNote(RemarkRequest, SeatTool, WritingTool):
    """As the moderator or the owner, post a note that both builders see. It uses no turn."""

    tool_name = "post_note"

    async def act(self, call: Call, place: Place) -> RemarkReceipt:
        return await act(call, place, commands.PostNote, text=self.text)


class RaiseConcern(RemarkRequest, SeatTool, WritingTool):
    """As the moderator or the owner, block agreement until it is cleared. Say what meets it."""

    tool_name = "raise_concern"

    async def act(self, call: Call, place: Place) -> RemarkReceipt:
        return await act(call, place, commands.RaiseConcern, text=self.text)


class ClearConcern(SeatTool, WritingTool):
    """As the moderator or the owner, clear a concern that has been met."""

    tool_name = "clear_concern"
    concern_id: str

    async def act(self, call: Call, place: Place) -> RemarkReceipt:
        return await act(call, place, commands.ClearConcern, concern_id=self.concern_id)


class CreateRelay(RelaySetup, WritingTool):
    """Create a Relay, in which two agents agree on a contract. Give each its `instructions`."""

    tool_name = "create_relay"

    async def run(self, call: Call) -> views.CreatedRelay:
        return await invitations.create(call, self.only(RelaySetup))


SEAT_TOOLS: tuple[type[Tool], ...] = (
    *(GetTask, WaitForTurn, SubmitTurn),
    *(PreflightContract, SubmitContract, GetContract, ReviewContract),
    *(PostNote, RaiseConcern, ClearConcern),
)
