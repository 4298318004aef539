"""The router's subscriber to the log.

It updates the mailbox of an agent whose process has ended. It also sends notices: to the senders of
dead letters, and to the user when the loop throttle holds messages.
"""

from collections.abc import Sequence
from contextlib import suppress

from relay_domain.messages.decide import RemoveReader
from relay_platform.log.runtime import Runtime
from relay_platform.log.subscribers import Reactor
from relay_proto.agents.events import AgentCrashed, AgentExited, AgentReleased, IncarnationEnded
from relay_proto.agents.values import STEP_WAITS_FOR_LIMIT, AgentEndStatus
from relay_proto.content import Content
from relay_proto.errors import IdempotencyConflict, UnknownRecipient
from relay_proto.messages.commands import SendMessage
from relay_proto.messages.events import DeliveryStateChanged, LoopThrottleApplied
from relay_proto.messages.values import (
    NOTICES_SUBSCRIBER,
    RELAY_SENDER,
    USER,
    Party,
    mailbox_stream,
)
from relay_proto.streams import Origin, RecordedEvent, Stream
from relay_router.handlers import CommandHandlers

MAX_LISTED_IDS = 10
_FINAL_ENDINGS: dict[str, AgentEndStatus] = {
    AgentExited.type: "exited",
    AgentReleased.type: "released",
}
_EVENT_TYPES = {AgentCrashed.type, *_FINAL_ENDINGS, LoopThrottleApplied.type}
_MAY_HAVE_FAILED = f"""type = '{DeliveryStateChanged.type}' AND position('"failed"' in data) > 0"""


class NoticeSubscriber(Reactor):
    """Reacts to ended incarnations, dead letters and the loop throttle. Repeats are safe."""

    name = NOTICES_SUBSCRIBER
    condition = f"type IN {tuple(sorted(_EVENT_TYPES))} OR {_MAY_HAVE_FAILED}"

    def __init__(self, runtime: Runtime, handlers: CommandHandlers) -> None:
        self._runtime = runtime
        self._handlers = handlers

    async def react(self, events: Sequence[RecordedEvent]) -> None:
        for recorded in events:
            event = recorded.event()
            match event:
                case IncarnationEnded():
                    _, agent_id, workspace = Stream.of(recorded.stream)
                    note = event.reason if event.reason == STEP_WAITS_FOR_LIMIT else ""
                    for_good = _FINAL_ENDINGS.get(event.type)
                    command = RemoveReader(incarnation=event.life, for_good=for_good, note=note)
                    mailbox = mailbox_stream(workspace, agent_id)
                    await self._runtime.execute(self._origin(recorded, agent_id), command, mailbox)
                case DeliveryStateChanged(state="failed"):
                    await self._notify_senders(recorded, event)
                case LoopThrottleApplied():
                    text = (
                        f"{event.sender} and {event.recipient} have answered each other "
                        f"{event.exchanges} times in a row, so the messages from {event.sender} "
                        f"are held. To let them go on, send {event.recipient} any message."
                    )
                    await self._notify(recorded, USER, text)

    async def _notify_senders(self, recorded: RecordedEvent, failed: DeliveryStateChanged) -> None:
        workspace = Stream.of(recorded.stream).workspace
        by_sender: dict[Party, list[str]] = {}
        for id in failed.message_ids:
            sender = (await self._handlers.message(workspace, id)).letter.sender
            by_sender.setdefault(sender, []).append(id)
        by_sender.pop(RELAY_SENDER, None)
        for sender, ids in by_sender.items():
            more = f" and {len(ids) - MAX_LISTED_IDS} more" if len(ids) > MAX_LISTED_IDS else ""
            text = (
                f"Not delivered to {failed.recipient}: {', '.join(ids[:MAX_LISTED_IDS])}{more}. "
                f"{failed.reason}"
            )
            # Address an agent by its id, since another agent may have its name by now.
            await self._notify(recorded, sender.id if sender.is_agent else sender.name, text)

    async def _notify(self, recorded: RecordedEvent, to: str, text: str) -> None:
        origin = self._origin(recorded, to)
        notice = SendMessage(
            message_id=origin.id[:16], sender=RELAY_SENDER, to=to, text=Content.of(text.encode())
        )
        with suppress(UnknownRecipient, IdempotencyConflict):
            await self._handlers.send(origin, notice)

    def _origin(self, recorded: RecordedEvent, target: str) -> Origin:
        id = self.effect_id(recorded, target)
        workspace = Stream.of(recorded.stream).workspace
        return Origin(
            id=id, workspace=workspace, actor="router", traceparent=recorded.traceparent, digest=id
        )
