"""The MCP tools with which a seat takes part in a Relay.

The owner has these tools too, and names the Relay in `relay_id`. A tool's docstring is the
description that models read.

On the routes and in the tools, `turn`, `converged` and `accept` may be in quotes, as in `"1"` and
`"true"`. `"no"`, or `true` for a number, is refused. The transcript holds each unread note and
concern, whatever `after` is, and the moderator's `next_action` names the latest revision. Among the
refusals of a turn, `DISCUSSION_CLOSED` outranks the others.
"""

import asyncio
import time
from typing import Any

from pydantic import ConfigDict, Field

from relay_gateway.calls import Call
from relay_gateway.mcp.tool import MAX_WAIT_SECONDS, Tool, WritingTool, schema_for_models
from relay_gateway.planrelay import invitations, queries
from relay_gateway.planrelay.actions import encode_draft, send_command
from relay_gateway.planrelay.queries import DEFAULT_WAIT_SECONDS, RelayAccess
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

MAX_TRANSCRIPT_BYTES = 40_000
"""Clients cut a longer result short."""
OUTAGE_WAIT_SECONDS = 25
"""A call that fails costs the agent a round with its model, so a restart is waited out here."""


class SeatTool(Tool):
    """A tool that works on one Relay. Subclasses implement `act`."""

    relay_id: str | None = None

    @classmethod
    async def input_schema(cls, call: Call) -> dict[str, Any]:
        """Return the tool's schema, without `relay_id` for a seat, whose token names its Relay."""
        schema = await super().input_schema(call)
        if call.seat:
            del schema["properties"]["relay_id"]
        return schema

    async def run(self, call: Call) -> Model:
        """Find the Relay and act on it, retrying through a short outage."""
        deadline = time.monotonic() + OUTAGE_WAIT_SECONDS
        while True:
            try:
                return await self.act(call, await queries.find_relay(call, self.relay_id))
            except OUTAGE_ERRORS:
                if time.monotonic() > deadline or call.platform.draining:
                    raise
            await asyncio.sleep(LONGEST_PAUSE_SECONDS)

    async def act(self, call: Call, access: RelayAccess) -> Model:
        """Do the tool's work on the Relay."""
        raise NotImplementedError


class GetTask(SeatTool):
    """Your task: the objective, the requirements, the round's goal, and your `next_action`.

    Call it first, and whenever you are unsure what to do.
    """

    tool_name = "get_task"

    async def act(self, call: Call, access: RelayAccess) -> TaskView:
        return await queries.get_task(call, access)


class WaitForTurn(SeatTool):
    """Read the turns that follow turn `after`. With none, and nothing due from you, it waits.

    It uses nothing up. With after=0 it gives the discussion from its start.
    """

    tool_name = "wait_for_turn"
    after: int = Field(default=0, ge=0, description="The last turn that you have read.")
    since: int | None = Field(default=None, ge=0, description="As your `next_action` gives it.")
    wait: float = Field(default=DEFAULT_WAIT_SECONDS, ge=0, description="Seconds, up to 50.")

    async def act(self, call: Call, access: RelayAccess) -> RelayTranscript:
        return await queries.get_transcript(
            call,
            access,
            after=self.after,
            wait=min(self.wait, MAX_WAIT_SECONDS),
            until_due=True,
            since=self.since,
            max_bytes=MAX_TRANSCRIPT_BYTES,
        )


class SubmitTurn(TurnRequest, SeatTool, WritingTool):
    """Take your turn. A refused turn is not used up, and one that is sent twice counts once."""

    tool_name = "submit_turn"

    async def act(self, call: Call, access: RelayAccess) -> TurnReceipt:
        request = self.as_request(TurnRequest)
        return await send_command(call, access, commands.SubmitTurn, request=request)


class _DraftTool(SeatTool):
    """A tool whose arguments are a contract's fields.

    Pydantic lets those fields through unchecked, so that the contract's validator can report all
    their faults at once.
    """

    model_config = ConfigDict(extra="allow")

    @classmethod
    async def input_schema(cls, call: Call) -> dict[str, Any]:
        """Return the contract's schema, with the tool's own arguments added."""
        own = await super().input_schema(call)
        contract = schema_for_models(Contract)
        return contract | {"properties": contract["properties"] | own["properties"]}

    @property
    def draft(self) -> str:
        """The contract as JSON."""
        return encode_draft(self.model_extra or {})


class PreflightContract(_DraftTool):
    """Check a draft of the contract, and get every fault with its path. Nothing is stored."""

    tool_name = "preflight_contract"

    async def act(self, call: Call, access: RelayAccess) -> ContractPreflight:
        return await send_command(call, access, commands.PreflightContract, draft=self.draft)


class SubmitContract(WritingTool, _DraftTool):
    """Submit the whole contract, as its author. That counts as your acceptance of it."""

    tool_name = "submit_contract"

    async def act(self, call: Call, access: RelayAccess) -> ContractReceipt:
        return await send_command(call, access, commands.SubmitContract, draft=self.draft)


class GetContract(SeatTool):
    """Read the latest revision of the contract, with its `hash` and any `objections`."""

    tool_name = "get_contract"
    hash: str | None = Field(default=None, description="To read an earlier revision.")

    async def act(self, call: Call, access: RelayAccess) -> ContractView:
        return await queries.get_contract(call, access, self.hash)


class ReviewContract(ContractReviewRequest, SeatTool, WritingTool):
    """Accept the author's contract, which binds you, or reject it with objections."""

    tool_name = "review_contract"

    async def act(self, call: Call, access: RelayAccess) -> ContractReceipt:
        request = self.as_request(ContractReviewRequest)
        return await send_command(call, access, commands.ReviewContract, request=request)


class PostNote(RemarkRequest, SeatTool, WritingTool):
    """As the moderator or the owner, post a note that both builders see. It uses no turn."""

    tool_name = "post_note"

    async def act(self, call: Call, access: RelayAccess) -> RemarkReceipt:
        return await send_command(call, access, commands.PostNote, text=self.text)


class RaiseConcern(RemarkRequest, SeatTool, WritingTool):
    """As the moderator or the owner, block agreement until it is cleared. Say what meets it."""

    tool_name = "raise_concern"

    async def act(self, call: Call, access: RelayAccess) -> RemarkReceipt:
        return await send_command(call, access, commands.RaiseConcern, text=self.text)


class ClearConcern(SeatTool, WritingTool):
    """As the moderator or the owner, clear a concern that has been met."""

    tool_name = "clear_concern"
    concern_id: str

    async def act(self, call: Call, access: RelayAccess) -> RemarkReceipt:
        return await send_command(call, access, commands.ClearConcern, concern_id=self.concern_id)


class CreateRelay(RelaySetup, WritingTool):
    """Create a Relay, in which two agents agree on a contract. Give each its `instructions`."""

    tool_name = "create_relay"

    async def run(self, call: Call) -> views.CreatedRelay:
        return await invitations.create_relay(call, self.as_request(RelaySetup))


SEAT_TOOLS: tuple[type[Tool], ...] = (
    GetTask,
    WaitForTurn,
    SubmitTurn,
    PreflightContract,
    SubmitContract,
    GetContract,
    ReviewContract,
    PostNote,
    RaiseConcern,
    ClearConcern,
)
