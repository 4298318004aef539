"""The commands that spawners take about agents.

A command on a `subjects.node` subject goes to the spawner that hosts the agent. Any spawner, or any
of the agent's pool, can take the others.
"""

from collections.abc import Sequence

from pydantic import ConfigDict

from relay_proto import subjects
from relay_proto.agents.values import (
    REVIEW_SECONDS,
    AgentSeat,
    AgentSpec,
    ReviewVerdict,
    TerminalSize,
)
from relay_proto.agents.views import NextReview, ScreenView, TerminalChunk
from relay_proto.content import Content
from relay_proto.errors import InvalidRequest
from relay_proto.messages.values import USER
from relay_proto.model import Model, Slug
from relay_proto.runs.values import ValidatorsRef
from relay_proto.streams import AnswerT, Command, Done


class AgentCommand(Command[AnswerT]):
    """A command about one agent."""

    agent_id: Slug


class SpawnReceipt(Model):
    """The id and the name of a new agent."""

    agent_id: str
    name: str


class SpawnAgent(AgentCommand[SpawnReceipt]):
    """Spawn an agent. Any spawner of the pool checks the request there, and then starts it."""

    subject = subjects.command("spawner", "spawn.{node}")
    timeout_seconds = 20  # It may ask a CLI about its login, and make a worktree.
    name: str | None = None
    spec: AgentSpec
    guest: bool = False
    task: Content | None = None
    result_schema: Content | None = None
    reviewed: bool = False
    """The program that spawned the agent judges each result before that is stored."""
    result_validators: ValidatorsRef | None = None
    """The validators of the output of the `agent` step that spawned it."""
    parent: Slug | None = None
    sender: str = USER
    """Whom the task is from, if there is no parent."""
    keeper: str | None = None
    """The id of the lease whose end also ends the agent.

    This is a client lease or, for a step's agent, the lease of its spawner. A child agent inherits
    the lease of its parent.
    """
    seat: AgentSeat | None = None
    conversation_id: str | None = None
    """A conversation of the vendor's to go on with."""

    def contents(self) -> Sequence[Content | None]:
        return self.task, self.result_schema


class RestartAgent(AgentCommand[Done]):
    """Start a crashed agent's next incarnation, on any spawner of the pool."""

    subject = subjects.command("spawner", "restart.{node}")


class ReleaseAgent(AgentCommand[Done]):
    """End an agent for good, and free its name."""

    subject = subjects.command("spawner", "release")
    reason: str


class SubmitResult(AgentCommand[Done]):
    """Store a result of the agent's."""

    subject = subjects.command("spawner", "result")
    data: Content
    final: bool
    metadata: Content | None = None


class StopAgent(AgentCommand[Done]):
    """End the process of an agent that has been released."""

    subject = subjects.node("{node}", "stop_agent")


class WriteKeys(AgentCommand[Done]):
    """Type keys into the agent's terminal."""

    subject = subjects.node("{node}", "keys")
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")
    keys: bytes


class ResizeTerminal(AgentCommand[Done]):
    """Change the size of the agent's terminal."""

    subject = subjects.node("{node}", "resize")
    size: TerminalSize


class InterruptAgent(AgentCommand[Done]):
    """Interrupt the agent's turn."""

    subject = subjects.node("{node}", "interrupt")


class ReportToolsListed(AgentCommand[Done]):
    """Report that the agent has fetched the list of Relay's tools."""

    subject = subjects.node("{node}", "tools")


class ReadScreen(AgentCommand[ScreenView]):
    """Read what the agent's screen shows now."""

    subject = subjects.node("{node}", "screen")


class ReadTerminal(AgentCommand[TerminalChunk]):
    """Read the terminal's output. It waits a little if there is none after `offset`."""

    subject = subjects.node("{node}", "terminal")
    offset: int | None = None


class SaveOutput(AgentCommand[Done]):
    """Store what the agent has printed so far, so that the gateway can read it."""

    subject = subjects.node("{node}", "save_output")


class ReviewResult(AgentCommand[ReviewVerdict]):
    """Wait for the verdict on a result, from the program that spawned the agent.

    Only that program has the validators of the result's type. It gives the verdict with
    `TakeReview`.
    """

    subject = subjects.node("{node}", "review_result")
    timeout_seconds = REVIEW_SECONDS + 3
    data: str


class TakeReview(AgentCommand[NextReview]):
    """Give a verdict, and wait a moment for the next result that needs one."""

    subject = subjects.node("{node}", "take_review")
    verdict: ReviewVerdict | None = None


def no_such_pool(pool: str) -> InvalidRequest:
    """Return the error for a pool that no spawner serves."""
    return InvalidRequest(
        f"No spawner serves the pool {pool!r}. Check its name, or serve it: with "
        f"`relay up --pool {pool}` on a local stack, or else with RELAY_SPAWNER_POOL."
    )
