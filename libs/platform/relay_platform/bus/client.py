"""A service's NATS connection: commands with answers, and hints that may be lost.

A command or an answer travels as a frame: a line of JSON, which is its head, and then its body. A
body that is too big for the bus goes as a blob.

That is a body of over 512 KiB.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeVar

import nats.errors
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription
from pydantic import ValidationError

from relay_platform.bus.servers import NatsServers, as_settings_error
from relay_platform.log.blobs import PostgresBlobs
from relay_platform.log.stores import EncodedAnswer
from relay_platform.logging import bind_trace, logger
from relay_platform.outages import OUTAGE_ERRORS
from relay_platform.tasks import BackgroundTasks
from relay_proto.content import Content
from relay_proto.errors import (
    CHECK_THE_STACK,
    InvalidRequest,
    InvalidSettings,
    LimitExceeded,
    NobodyListens,
    RelayError,
    Unavailable,
)
from relay_proto.faults import Fault, faults_of
from relay_proto.limits import KIB
from relay_proto.model import Model
from relay_proto.streams import AnswerT, Command, Origin
from relay_proto.subjects import FrameHead

CommandT = TypeVar("CommandT", bound=Command[Any])

# The server's limit is 1 MiB, and it disconnects for good a client that sends more.
MAX_FRAME_BYTES = 1000 * KIB
MAX_BODY_BYTES = 512 * KIB
SMALLEST_CLUSTER = 3
"""The fewest servers among which a stream outlasts the loss of one."""


class _Client(Client):
    async def flush(self, timeout: int = 10) -> None:
        """Flush twice. nats-py's ping overtakes its buffer, so only a second proves all sent."""
        await super().flush(timeout)
        await super().flush(timeout)


class Bus:
    """Sends and serves commands over one NATS connection, which `nats` exposes for other uses."""

    def __init__(self, blobs: PostgresBlobs) -> None:
        self.nats: Client = _Client()
        self.replicas = 1
        """How many servers should keep each stream."""
        self._blobs = blobs
        self._tasks = BackgroundTasks()
        self._served: list[Subscription] = []
        self._last_error = ""
        self._misconfigured = asyncio.Future[InvalidSettings]()

    async def connect(self, servers: NatsServers, name: str, replicas: int | None = None) -> None:
        """Connect, and wait for a server for as long as it takes.

        Raise `InvalidSettings` if a setting is wrong in a way that no waiting will mend.
        """
        default_replicas = SMALLEST_CLUSTER if len(servers.addresses) >= SMALLEST_CLUSTER else 1
        self.replicas = replicas or default_replicas
        connecting = asyncio.create_task(
            self.nats.connect(
                **servers.options,
                name=f"relay-{name}",
                max_reconnect_attempts=-1,
                reconnect_time_wait=0.25,  # type: ignore[arg-type]
                ping_interval=5,
                max_outstanding_pings=3,
                error_cb=self._on_error,
            )
        )
        outcomes: list[asyncio.Future[Any]] = [connecting, self._misconfigured]
        await asyncio.wait(outcomes, return_when=asyncio.FIRST_COMPLETED)
        if not connecting.done():
            connecting.cancel()
            raise self._misconfigured.result()
        if connecting.exception():
            raise InvalidSettings("Cannot use RELAY_NATS_URL. Check its address and credentials.")

    async def leave(self, *subscriptions: Subscription) -> None:
        """End these subscriptions. Messages that the server has sent by then are still handled."""

        async def unsubscribe(subscription: Subscription) -> None:
            with suppress(*OUTAGE_ERRORS):
                if self.nats.is_connected:
                    await subscription.drain()  # type: ignore[no-untyped-call]
                else:
                    await subscription.unsubscribe()

        await asyncio.gather(*map(unsubscribe, subscriptions))

    async def wait_for_answers(self) -> None:
        """Wait until the requests that have come so far are answered."""
        await self._tasks.finished()

    async def drain(self) -> None:
        """Stop serving commands, and wait until the server has the last answer."""
        await self.leave(*self._served)
        await self.wait_for_answers()
        if self.nats.is_connected:
            with suppress(*OUTAGE_ERRORS):
                await self.nats.flush()

    async def publish(
        self, subject: str, message: Model, headers: dict[str, str] | None = None
    ) -> None:
        """Publish a hint, at most once. A timer or a poll must make up for a hint that is lost."""
        if self.nats.is_connected:
            with suppress(*OUTAGE_ERRORS):
                await self.nats.publish(subject, message.encode(), headers=headers)

    async def tell(self, origin: Origin, command: Command[Any], node: str) -> None:
        """Send a command to one spawner, at most once, and wait for no answer."""
        with suppress(*OUTAGE_ERRORS):
            frame = await self._encode_frame(
                FrameHead(origin=origin), command.encode(), origin.workspace
            )
            await self.nats.publish(command.subject.format(node=node), frame)

    async def request(
        self, origin: Origin, command: Command[AnswerT], node: str = ""
    ) -> tuple[AnswerT, int]:
        """Send a command once, and return its answer and a log position at or after its events.

        `node` fills the placeholder in the command's subject, with a spawner's id or a pool. A
        refusal is raised as its `RelayError`, and no answer as `Unavailable`.
        """
        subject = command.subject.format(node=node)
        if not self.nats.is_connected:
            raise Unavailable("NATS is not reachable.")
        frame = await self._encode_frame(
            FrameHead(origin=origin), command.encode(), origin.workspace
        )
        try:
            reply = await self.nats.request(subject, frame, timeout=command.timeout_seconds)
        except nats.errors.NoRespondersError:
            raise NobodyListens(f"Nothing listens on {subject}. {CHECK_THE_STACK}") from None
        except nats.errors.Error:
            raise Unavailable(f"Nothing answered on {subject}. {CHECK_THE_STACK}") from None
        head, body = _split_frame(reply.data)
        if head.problem:
            raise RelayError.of(head.problem)
        body = await self._load_body(head, body, origin.workspace)
        return command.answer_type().model_validate_json(body), head.position

    async def serve(
        self,
        command_type: type[CommandT],
        handler: Callable[[Origin, CommandT], Awaitable[EncodedAnswer]],
        node: str = "",
    ) -> Subscription:
        """Answer one type of command, each request in a task of its own.

        The replicas share a queue group, so each request goes to one of them.
        """

        async def receive(message: Msg) -> None:
            self._tasks.start(self._answer(message, command_type, handler))

        subscription = await self.nats.subscribe(
            command_type.subject.format(node=node), "relay", receive
        )
        self._served.append(subscription)
        return subscription

    async def _answer(
        self,
        message: Msg,
        command_type: type[CommandT],
        handler: Callable[[Origin, CommandT], Awaitable[EncodedAnswer]],
    ) -> None:
        try:
            origin, command = await self._decode_command(message, command_type)
            bind_trace(origin.traceparent)
            body, position = await handler(origin, command)
            frame = await self._encode_frame(FrameHead(position=position), body, origin.workspace)
        except Exception as error:
            frame = _refusal_frame(as_relay_error(error))
        if message.reply:
            with suppress(*OUTAGE_ERRORS):
                await self.nats.publish(message.reply, frame)

    async def _decode_command(
        self, message: Msg, command_type: type[CommandT]
    ) -> tuple[Origin, CommandT]:
        try:
            head, body = _split_frame(message.data)
            if head.origin is None:
                raise InvalidRequest("The head of a command needs an origin.")
            body = await self._load_body(head, body, head.origin.workspace)
            return head.origin, command_type.model_validate_json(body)
        except ValidationError as error:
            raise InvalidRequest(f"Not a {command_type.__name__}:", faults_of(error)) from None

    async def _encode_frame(self, head: FrameHead, body: bytes, workspace: str) -> bytes:
        """Join a head and a body. A body that does not fit is stored as a blob instead."""
        line = head.encode()
        if len(line) > MAX_FRAME_BYTES:
            # A head cannot go as a blob, which would keep its secret after the stream has closed.
            raise LimitExceeded(
                f"The request's environment takes {len(line):,} bytes once it is encrypted, "
                "over the limit of 1,000 KiB. Pass large values as input."
            )
        if len(body) <= min(MAX_BODY_BYTES, MAX_FRAME_BYTES - len(line)):
            return b"%b\n%b" % (line, body)
        content = Content.blob_of(body)
        await self._blobs.put(workspace, [content])
        return head.model_copy(update={"blob": content.blob}).encode() + b"\n"

    async def _load_body(self, head: FrameHead, body: bytes, workspace: str) -> bytes:
        return await self._blobs.read(workspace, Content(blob=head.blob)) if head.blob else body

    async def _on_error(self, error: Exception) -> None:
        if (settings_error := as_settings_error(error)) and not self._misconfigured.done():
            self._misconfigured.set_result(settings_error)
        if repr(error) != self._last_error:
            self._last_error = repr(error)
            logger.warning("trouble with NATS", error=self._last_error)


def _split_frame(frame: bytes) -> tuple[FrameHead, bytes]:
    head, _, body = frame.partition(b"\n")
    return FrameHead.model_validate_json(head), body


def _refusal_frame(error: RelayError) -> bytes:
    """Encode a refusal, shortened if it is too big for the bus.

    A frame that cannot be sent would look like an outage, and its request would be repeated for
    ever.
    """
    problem = error.problem()
    line = FrameHead(problem=problem).encode()
    if len(line) > MAX_FRAME_BYTES:
        faults = tuple(
            Fault(path=fault.path[:500], message=fault.message[:500])
            for fault in error.faults[:100]
        )
        shorter = {"detail": problem.detail[:4000], "errors": faults}
        line = FrameHead(problem=problem.model_copy(update=shorter)).encode()
    return line + b"\n"


def as_relay_error(error: Exception) -> RelayError:
    """Return the error that a caller is told for an exception.

    A bug is logged here in full, and the caller gets only the name of its type.
    """
    if isinstance(error, RelayError):
        return error
    if isinstance(error, OUTAGE_ERRORS):
        return Unavailable(f"A server did not answer ({type(error).__name__}). Try again.")
    logger.error("a request failed", exc_info=error)
    return RelayError(f"Relay hit a fault of its own ({type(error).__name__}). See its logs.")
