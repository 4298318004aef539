"""What the orchestrator counts and logs of each commit to a run."""

from collections.abc import Sequence

from prometheus_client import Counter

from relay_domain.runs.state import Run
from relay_platform.logging import logger
from relay_platform.metrics import count_spend
from relay_proto.runs.events import AttemptEnded, AttemptLost, RunEnded, RunStarted
from relay_proto.runs.flow import AgentStep
from relay_proto.streams import Event, Stream
from relay_proto.traces import TraceContext, attempt_span, root_span

RUNS = Counter("relay_runs", "Runs that have ended.", ["status"])
ATTEMPTS = Counter("relay_attempts", "Attempts that spawners have reported.", ["status"])


def record_commit(stream: Stream, run: Run, events: Sequence[Event]) -> None:
    """Count and log the runs and attempts that a commit starts or ends."""

    def span() -> TraceContext:
        return root_span(run.started.traceparent, stream.category, stream.id)

    def log_event(what: str, context: TraceContext, **facts: object) -> None:
        logger.info(what, stream=stream.key, traceparent=context.traceparent, **facts)

    for event in events:
        match event:
            case RunStarted():
                log_event("a run started", span(), flow=event.flow_name)
            case RunEnded():
                RUNS.labels(event.status).inc()
                log_event("a run ended", span(), status=event.status)
            case AttemptLost(step=step):
                log_event(
                    "an attempt was lost", attempt_span(span(), step, event.attempt), step=step
                )
            case AttemptEnded(step=step):
                ATTEMPTS.labels(event.status).inc()
                if not isinstance(run.flow.step(step), AgentStep):  # The spawner counts its turns.
                    count_spend(event.spend)
                if event.error:
                    attempt = attempt_span(span(), step, event.attempt)
                    log_event("an attempt failed", attempt, step=step, code=event.error.code)
