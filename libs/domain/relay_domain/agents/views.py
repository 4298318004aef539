"""An agent as callers see it."""

from relay_domain.agents.state import Agent
from relay_proto.agents.views import AgentView, Awaited, SubmittedResult
from relay_proto.spend import Total
from relay_proto.streams import Stream


def view(stream: Stream, agent: Agent) -> AgentView:
    spawned, result = agent.spawned, agent.result
    return AgentView(
        **vars(Total.of(agent.spend)),
        id=stream.id,
        workspace=stream.workspace,
        name=agent.name,
        cli=spawned.spec.cli,
        runtime=spawned.spec.runtime or "guest",
        model=spawned.spec.model,
        status=agent.status,
        parent=spawned.parent,
        exit_code=agent.exit_code,
        spawned_at=agent.spawned_at,
        ended_at=agent.ended_at,
        version=agent.version,
        cwd=spawned.spec.cwd,
        branch=spawned.branch,
        restarts=max(agent.life - 1, 0),
        task_state=agent.task_state,
        reason=agent.reason,
        screen=agent.screen,
        result=SubmittedResult(
            data=result.data.value, metadata=result.metadata.value if result.metadata else None
        )
        if result
        else None,
    )


def has_reached(agent: Agent, awaited: Awaited) -> bool:
    """Whether mail is waiting, which `idle` also rules out, only the router knows."""
    match awaited:
        case "ready":
            return agent.was_ready
        case "idle":
            return agent.status == "idle" and agent.task_state not in ("queued", "injected")
        case "result":
            return agent.result is not None
        case "exit":
            return agent.ended_at is not None
