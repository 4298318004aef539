"""What spawners are asked about agents."""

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
    agent_id: Slug


class SpawnReceipt(Model):
    agent_id: str
    name: str


class SpawnAgent(AgentCommand[SpawnReceipt]):
    """For any spawner of the pool, which checks it there and then starts it."""

    subject = subjects.command("spawner", "spawn.{node}")
    timeout_seconds = 20  # It may ask a CLI about its login, and make a worktree.
    name: str | None = None
    spec: AgentSpec
    guest: bool = False
    task: Content | None = None
    result_schema: Content | None = None
    reviewed: bool = False
    """The program that spawned it judges each result before that is stored."""
    result_validators: ValidatorsRef | None = None
    """Of the output of the `agent` step that spawned it."""
    parent: Slug | None = None
    sender: str = USER
    """Whom the task is from, if there is no parent."""
    keeper: str | None = None
    seat: AgentSeat | None = None
    conversation_id: str | None = None
    """One of the vendor's to go on with."""

    def contents(self) -> Sequence[Content | None]:
        return self.task, self.result_schema


def no_such_pool(pool: str) -> InvalidRequest:
    return InvalidRequest(
        f"No spawner serves the pool {pool!r}. Check its name, or serve it: with "
        f"`relay up --pool {pool}` on a local stack, or else with RELAY_SPAWNER_POOL."
    )


class RestartAgent(AgentCommand[Done]):
    """For any spawner of the pool."""

    subject = subjects.command("spawner", "restart.{node}")


class ReleaseAgent(AgentCommand[Done]):
    subject = subjects.command("spawner", "release")
    reason: str


class SubmitResult(AgentCommand[Done]):
    subject = subjects.command("spawner", "result")
    data: Content
    final: bool
    metadata: Content | None = None


class StopAgent(AgentCommand[Done]):
    subject = subjects.node("{node}", "stop_agent")


class WriteKeys(AgentCommand[Done]):
    subject = subjects.node("{node}", "keys")
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")
    keys: bytes


class ResizeTerminal(AgentCommand[Done]):
    subject = subjects.node("{node}", "resize")
    size: TerminalSize


class InterruptAgent(AgentCommand[Done]):
    subject = subjects.node("{node}", "interrupt")


class ReportToolsListed(AgentCommand[Done]):
    """The agent has fetched the list of Relay's tools."""

    subject = subjects.node("{node}", "tools")


class ReadScreen(AgentCommand[ScreenView]):
    subject = subjects.node("{node}", "screen")


class ReadTerminal(AgentCommand[TerminalChunk]):
    """It waits a little for output, if there is none after `offset`."""

    subject = subjects.node("{node}", "terminal")
    offset: int | None = None


class SaveOutput(AgentCommand[Done]):
    subject = subjects.node("{node}", "save_output")


class ReviewResult(AgentCommand[ReviewVerdict]):
    """Wait for the verdict on a result."""

    subject = subjects.node("{node}", "review_result")
    timeout_seconds = REVIEW_SECONDS + 3
    data: str


class TakeReview(AgentCommand[NextReview]):
    """Give a verdict, and wait a moment for the next result that needs one."""

    subject = subjects.node("{node}", "take_review")
    verdict: ReviewVerdict | None = None
