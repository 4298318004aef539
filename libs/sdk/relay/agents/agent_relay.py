"""`AgentRelay`: a program's way to spawn agents, message them and hear of them."""

import asyncio
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import replace
from typing import Any, Self, TypedDict, Unpack

from pydantic_core import to_jsonable_python

from relay import stack as stack_logs
from relay.agents.callbacks import LOGGER, Callback, CallbackQueue, call, close_queues
from relay.agents.group import AgentGroup, open_group
from relay.agents.handle import Agent, ResultContract
from relay.agents.listeners import MESSAGE, Listeners, listener_name
from relay.agents.options import SpawnOptions, result_type, spawn_request
from relay.arguments import StrPath, absolute_path, check_keywords
from relay.caller import open_caller, poll
from relay.messages.client import PAGE, DeadLetter, Message
from relay.stack import StackStarter, TargetStack
from relay_proto.errors import Forbidden, InvalidRequest
from relay_proto.messages.values import DeliveryMode
from relay_proto.messages.views import ChannelView, MessageView

_left_open: set[asyncio.Task[None]] = set()
"""A caller may hold only an agent. Collected as garbage, its relay would release it."""


class ResultOptions(TypedDict, total=False):
    schema: Any
    """A Pydantic model, any other type that Pydantic knows, or a JSON Schema."""
    on_result: Callback | None


class AgentRelay:
    """Joins the stack at `url`, or at `RELAY_URL`, or else the local one, which it starts.

    It connects on `async with`, or on first use. Leaving the block, or `close`, releases the
    agents that it spawned, but for detached ones. So does the death of this process.
    """

    def __init__(
        self,
        *,
        name: str | None = None,
        url: str | None = None,
        token: str | None = None,
        broker_name: str | None = None,
        channels: Sequence[str] | None = None,
        cwd: StrPath | None = None,
        env: Mapping[str, str] | None = None,
        harnesses: Mapping[str, Mapping[str, Any]] | None = None,
        binary_path: StrPath | None = None,
        binary_args: Sequence[str] = (),
        on_stderr: Callback | None = None,
        startup_timeout: float = 15,
        request_timeout: float = 30,
    ) -> None:
        if isinstance(channels, str) or isinstance(binary_args, str):
            raise InvalidRequest('Give channels and binary_args as lists, such as ["dev"].')
        if not (startup_timeout > 0 and request_timeout > 0):
            raise InvalidRequest("Give startup_timeout and request_timeout in seconds, above 0.")
        folder = absolute_path(cwd) if cwd else None
        program = os.fspath(binary_path or "")
        program = str(absolute_path(program)) if os.sep in program else program
        starter = StackStarter(program, binary_args, folder, dict(env or {}), startup_timeout)
        self._target = TargetStack.of(url, token, starter)
        self._name, self._workspace, self._timeout = name, broker_name, request_timeout
        self._defaults = {"channels": channels, "cwd": folder, "env": env, "harnesses": harnesses}
        self._channels, self._on_stderr = channels or (), on_stderr
        self._listeners = Listeners()
        self._opening = asyncio.Lock()
        self._session: AgentGroup | None = None
        self._held = AsyncExitStack()
        self._closed = asyncio.Event()

    async def __aenter__(self) -> Self:
        await self._open()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Release the agents that it spawned, and return once their processes have ended."""
        async with self._opening:
            held = self._held.pop_all()
            self._closed.set()
        try:
            await held.aclose()
        finally:
            self._session = None

    async def spawn_agent(
        self,
        *,
        cli: StrPath,
        result: ResultOptions | None = None,
        on_start: Callback | None = None,
        on_success: Callback | None = None,
        on_error: Callback | None = None,
        **options: Unpack[SpawnOptions],
    ) -> Agent:
        """Returns once it is spawned. `wait_for_ready` waits until it takes input.

        `on_start` gets the options, `on_success` the agent, and `on_error` what is then raised.
        """
        check_keywords(options, SpawnOptions)
        if not isinstance(result := result or {}, Mapping):
            raise TypeError('Give the result as result={"schema": ...}.')
        check_keywords(result, ResultOptions)
        await call(on_start, {"cli": cli, **options})
        try:
            typed = None if result.get("schema") is None else result_type(result["schema"])
            session, schema = await self._open(), typed.schema if typed else None
            request = spawn_request(session.caller, cli, self._defaults, options, schema=schema)
            agent = await session.spawn(request, ResultContract(typed, result.get("on_result")))
        except Exception as error:
            await call(on_error, error)
            raise
        await call(on_success, agent)
        return agent

    async def agent(self, name: str) -> Agent:
        """The agent with that id, or the latest that had that name, whoever spawned it."""
        return await (await self._open()).look_up(name)

    async def agents(self, *, ended: bool = False) -> list[Agent]:
        """The workspace's live agents, and with `ended` the others too."""
        return await (await self._open()).list_agents(ended)

    async def send(
        self, to: str, text: str, thread: str | None = None, mode: DeliveryMode = "wait"
    ) -> Message:
        """To a name, a `#channel` or `*`. Returns once the message is stored."""
        return await (await self._open()).mail.send(to, text, thread, mode)

    async def messages(
        self,
        channel: str | None = None,
        *,
        thread: str | None = None,
        search: str | None = None,
        limit: int = PAGE,
    ) -> list[MessageView]:
        """The last `limit`, the oldest first. It confirms none."""
        mail = (await self._open()).mail
        page = await mail.page(channel=channel, thread=thread, search=search, limit=limit)
        return page.messages

    async def inbox(self, wait: float | None = 0, *, limit: int = PAGE) -> list[MessageView]:
        """Take this program's unread mail, which confirms it. If there is none, `wait` for some."""
        mail = (await self._open()).mail
        page = await poll(
            lambda seconds: mail.page(inbox=True, limit=limit, wait=seconds),
            lambda page: page.messages,
            wait,
        )
        await mail.confirm([message.id for message in page.messages])
        return page.messages

    async def dead_letters(self) -> list[DeadLetter]:
        """Those that have not been sent again."""
        return await (await self._open()).mail.dead_letters()

    async def channels(self) -> list[ChannelView]:
        return await (await self._open()).mail.channels()

    async def join(self, channel: str) -> None:
        """From now on, its posts reach this program's mailbox. Joining makes a channel."""
        await (await self._open()).mail.set_membership(channel, None, joined=True)

    async def leave(self, channel: str) -> None:
        await (await self._open()).mail.set_membership(channel, None, joined=False)

    async def submit_result(
        self, data: Any, *, final: bool = True, metadata: Mapping[str, Any] | None = None
    ) -> None:
        """Inside an agent. `InvalidResult` has the faults of one that does not fit its schema."""
        data, metadata = to_jsonable_python([data, metadata])
        await (await self._open()).agents.submit_result(data, final, metadata)

    def add_listener(self, name: str, listener: Callback) -> Callable[[], None]:
        """Call `listener` for each such event in the workspace. Gives what removes it."""
        if self._target.is_an_agents:
            raise Forbidden("An agent cannot listen to a workspace. Use the waits, or `inbox`.")
        if (name := listener_name(name)) != MESSAGE:
            return self._listeners.add(name, listener)

        def confirming(message: MessageView) -> object:
            if self._session:
                self._session.confirm_if_ours(message)
            return listener(message)

        return self._listeners.add(name, confirming)

    async def _open(self) -> AgentGroup:
        if self._session:
            return self._session
        async with self._opening:
            if self._closed.is_set():
                raise InvalidRequest("This AgentRelay has been closed. Make another.")
            self._session = self._session or await self._connect()
            return self._session

    async def _connect(self) -> AgentGroup:
        async with AsyncExitStack() as held:
            target = self._target
            if self._on_stderr and not target.is_remote:
                target = await self._forward_logs(held, CallbackQueue(self._on_stderr))
            caller = await held.enter_async_context(
                open_caller(self._workspace, LOGGER, self._name, target, self._timeout)
            )
            session = await held.enter_async_context(
                open_group(caller, self._listeners, self._channels, self._timeout)
            )
            self._held = held.pop_all()
        _left_open.add(task := asyncio.create_task(self._close_with_the_loop()))
        task.add_done_callback(_left_open.remove)
        return session

    async def _close_with_the_loop(self) -> None:
        try:
            await self._closed.wait()
        except asyncio.CancelledError:
            await self.close()
            raise

    async def _forward_logs(self, held: AsyncExitStack, lines: CallbackQueue) -> TargetStack:
        loop, target = asyncio.get_running_loop(), self._target
        held.push_async_callback(close_queues, lines)
        await held.enter_async_context(stack_logs.forward_logs(target.home.logs, lines.put))

        def from_relay_up(printed: str) -> None:
            for line in printed.splitlines():
                loop.call_soon_threadsafe(lines.put, f"relay up: {line}")

        return replace(target, starter=replace(target.starter, on_stderr=from_relay_up))
