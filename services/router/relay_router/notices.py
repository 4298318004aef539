"""What follows from the end of an agent's process, a dead letter, and the brake."""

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
    name = NOTICES_SUBSCRIBER
    condition = f"type IN {tuple(sorted(_EVENT_TYPES))} OR {_MAY_HAVE_FAILED}"

    def __init__(self, runtime: Runtime, post_office: CommandHandlers) -> None:
        self._runtime, self._post_office = runtime, post_office

    async def react(self, events: Sequence[RecordedEvent]) -> None:
        for recorded in events:
            match event := recorded.event():
                case IncarnationEnded():
                    _, agent_id, workspace = Stream.of(recorded.stream)
                    note = event.reason if event.reason == STEP_WAITS_FOR_LIMIT else ""
                    leave = RemoveReader(
                        life=event.life, for_good=_FINAL_ENDINGS.get(event.type), note=note
                    )
                    mailbox = mailbox_stream(workspace, agent_id)
                    await self._runtime.execute(self._origin(recorded, agent_id), leave, mailbox)
                case DeliveryStateChanged(state="failed"):
                    await self._tell_senders(recorded, event)
                case LoopThrottleApplied():
                    text = (
                        f"{event.sender} and {event.recipient} have answered each other "
                        f"{event.exchanges} times in a row, so the messages from {event.sender} "
                        f"are held. To let them go on, send {event.recipient} any message."
                    )
                    await self._tell(recorded, USER, text)

    async def _tell_senders(self, recorded: RecordedEvent, failed: DeliveryStateChanged) -> None:
        workspace = Stream.of(recorded.stream).workspace
        by_sender: dict[Party, list[str]] = {}
        for id in failed.message_ids:
            sender = (await self._post_office.message(workspace, id)).letter.sender
            by_sender.setdefault(sender, []).append(id)
        by_sender.pop(RELAY_SENDER, None)
        for sender, ids in by_sender.items():
            more = f" and {len(ids) - MAX_LISTED_IDS} more" if ids[MAX_LISTED_IDS:] else ""
            text = (
                f"Not delivered to {failed.recipient}: {', '.join(ids[:MAX_LISTED_IDS])}{more}. "
                f"{failed.reason}"
            )
            # An agent goes by its id, since its name may be another's by now.
            await self._tell(recorded, sender.id if sender.is_agent else sender.name, text)

    async def _tell(self, recorded: RecordedEvent, to: str, text: str) -> None:
        origin = self._origin(recorded, to)
        notice = SendMessage(
            message_id=origin.id[:16], sender=RELAY_SENDER, to=to, text=Content.of(text.encode())
        )
        with suppress(UnknownRecipient, IdempotencyConflict):
            await self._post_office.send(origin, notice)

    def _origin(self, recorded: RecordedEvent, target: str) -> Origin:
        id = self.effect_id(recorded, target)
        workspace = Stream.of(recorded.stream).workspace
        return Origin(
            id=id, workspace=workspace, actor="router", traceparent=recorded.traceparent, digest=id
        )
