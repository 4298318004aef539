"""`AgentRelay`, the API with which a Python program spawns agents and exchanges messages.

The class takes the user's options and connects on first use. `relay.agents.group` holds what is
open from then on.
"""

import asyncio
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import replace
from typing import Any, Self, TypedDict, Unpack

from pydantic_core import to_jsonable_python

from relay.agents.callbacks import Callback, CallbackQueue, close_queues, run_callback
from relay.agents.group import AgentGroup, open_group
from relay.agents.handle import Agent, ResultContract
from relay.agents.listeners import MESSAGE, Listeners, listener_name
from relay.agents.options import SpawnOptions, result_type, spawn_request
from relay.arguments import StrPath, absolute_path, check_keywords
from relay.caller import open_caller, poll
from relay.connection import LOGGER
from relay.messages.client import PAGE, DeadLetter, Message, MessageClient
from relay.stack import StackStarter, TargetStack, forward_logs
from relay_proto.errors import Forbidden, InvalidRequest
from relay_proto.messages.values import DeliveryMode
from relay_proto.messages.views import ChannelView, MessageView

_open_relays: set[asyncio.Task[None]] = set()
"""Keeps each open `AgentRelay` alive.

A caller may hold only an agent, and the garbage collection of its `AgentRelay` would release that
agent.
"""


class ResultOptions(TypedDict, total=False):
    """The `result` option of `AgentRelay.spawn_agent`."""

    schema: Any
    """The result's type: a Pydantic model, any other type that Pydantic knows, or a JSON Schema.

    A result that does not fit goes back to the agent. A type's validators run in your program. If
    your program has ended, or gives no verdict in 20 s, only the JSON Schema applies.
    """
    on_result: Callback | None
    """Called with each `AgentResult` that the agent submits, final or not."""


class AgentRelay:
    """Spawns agents, sends them messages, and listens to what they do.

    It joins the stack at `url` or `RELAY_URL`, or else the local stack, which it starts. It
    connects on `async with`, or on first use. Leaving the block, or `close`, releases the agents
    that it spawned, but for detached ones. So does the death of this process.

    Every callback may be async. A callback that raises is logged, and stops nothing.

    Args:
        name: Whom its tasks and messages are from, by default `user`. No agent can take that name.
        url: The address of a remote stack. By default, `RELAY_URL`.
        token: A token of that stack. By default, `RELAY_TOKEN`.
        broker_name: The workspace, in which names and channels live.
        channels: The channels of the agents that it spawns. By default, `general`.
        cwd: The default folder for its agents, and for a stack that it starts.
        env: Default environment values for its agents, and for a stack that it starts.
        harnesses: Named programs that `cli` may name, on top of those in `settings.json`.
        binary_path: The `relay` executable with which to start the local stack.
        binary_args: More arguments for `relay up`.
        on_stderr: Called with each line that the local stack logs.
        startup_timeout: The seconds that the local stack may take to start.
        request_timeout: The seconds that a request may take, or be repeated in an outage.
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
        if os.sep in program:
            program = str(absolute_path(program))
        starter = StackStarter(program, binary_args, folder, dict(env or {}), startup_timeout)
        self._target = TargetStack.of(url, token, starter)
        self._name = name
        self._workspace = broker_name
        self._timeout = request_timeout
        self._defaults = {"channels": channels, "cwd": folder, "env": env, "harnesses": harnesses}
        self._channels = channels or ()
        self._on_stderr = on_stderr
        self._listeners = Listeners()
        self._open_lock = asyncio.Lock()
        self._group: AgentGroup | None = None
        self._resources = AsyncExitStack()
        self._closed = asyncio.Event()

    async def __aenter__(self) -> Self:
        await self._open()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Release the agents that were spawned here, and wait until their processes end.

        Detached agents go on. A closed `AgentRelay` cannot be used again.
        """
        async with self._open_lock:
            resources = self._resources.pop_all()
            self._closed.set()
        try:
            await resources.aclose()
        finally:
            self._group = None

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
        """Start an agent, and return its handle as soon as it is spawned.

        `Agent.wait_for_ready` waits until the agent takes input.

        Args:
            cli: `claude`, `codex`, `gemini`, `opencode`, a named harness, or any executable.
            result: The `schema` of the agent's result, and an `on_result` callback. An agent that
                goes idle with no result is reminded once.
            on_start: Called with the options, before the spawn.
            on_success: Called with the agent, after the spawn.
            on_error: Called with the error, before it is raised.
            **options: Any of the fields of `SpawnOptions`, such as `name`, `task` or `model`.

        Raises:
            NameTaken: A live agent has that name.
            UnknownCli: The spawner cannot find `cli`.
            InvalidRequest: The options have faults.
        """
        check_keywords(options, SpawnOptions)
        result = result or {}
        if not isinstance(result, Mapping):
            raise TypeError('Give the result as result={"schema": ...}.')
        check_keywords(result, ResultOptions)
        await run_callback(on_start, {"cli": cli, **options})
        try:
            value_type = None if result.get("schema") is None else result_type(result["schema"])
            schema = value_type.schema if value_type else None
            group = await self._open()
            request = spawn_request(group.caller, cli, self._defaults, options, schema=schema)
            agent = await group.spawn(request, ResultContract(value_type, result.get("on_result")))
        except Exception as error:
            await run_callback(on_error, error)
            raise
        await run_callback(on_success, agent)
        return agent

    async def agent(self, name: str) -> Agent:
        """Return the agent with this id, or the latest with this name, whoever spawned it.

        Raises:
            NotFound: The workspace has no such agent.
        """
        group = await self._open()
        return await group.look_up(name)

    async def agents(self, *, ended: bool = False) -> list[Agent]:
        """Return the workspace's live agents, and with `ended` those that have ended too."""
        group = await self._open()
        return await group.list_agents(ended)

    async def send(
        self, to: str, text: str, thread: str | None = None, mode: DeliveryMode = "wait"
    ) -> Message:
        """Send a message, and return as soon as it is stored.

        Sends that are made side by side, as with `asyncio.gather`, are stored in no set order.
        Await one before the next where the order matters.

        Args:
            to: The name of an agent, a person or a program; a `#channel`; or `*` for every live
                agent.
            text: The message. A post to a channel also reaches whoever it mentions as `@name`.
            thread: The id of a message, or any short label.
            mode: With `wait`, the message goes in once the agent is idle. `steer` interrupts the
                agent's turn first.

        Returns:
            The stored message, whose `wait_for_delivery` says what became of it.

        Raises:
            UnknownRecipient: The recipient is unknown or has ended. Nothing is stored.
            LimitExceeded: The message is too large, or its recipient's mailbox is full.
        """
        client = await self._message_client()
        return await client.send(to, text, thread, mode)

    async def messages(
        self,
        channel: str | None = None,
        *,
        thread: str | None = None,
        search: str | None = None,
        limit: int = PAGE,
    ) -> list[MessageView]:
        """Return the workspace's latest messages, the oldest first, and confirm none.

        Args:
            channel: Only the posts to this channel.
            thread: Only the messages in this thread.
            search: Only the messages that contain this text.
            limit: The most messages to return.
        """
        client = await self._message_client()
        page = await client.page(channel=channel, thread=thread, search=search, limit=limit)
        return page.messages

    async def inbox(self, wait: float | None = 0, *, limit: int = PAGE) -> list[MessageView]:
        """Return this program's unread messages, and confirm them to their senders.

        Args:
            wait: The seconds to wait for a message if there is none. None waits without limit.
            limit: The most messages to return.
        """
        client = await self._message_client()
        page = await poll(
            lambda seconds: client.page(inbox=True, limit=limit, wait=seconds),
            lambda page: page.messages,
            wait,
        )
        await client.confirm([message.id for message in page.messages])
        return page.messages

    async def dead_letters(self) -> list[DeadLetter]:
        """Return the messages that did not reach a recipient, and have not been resent."""
        client = await self._message_client()
        return await client.dead_letters()

    async def channels(self) -> list[ChannelView]:
        """Return the workspace's channels, with their members."""
        client = await self._message_client()
        return await client.channels()

    async def join(self, channel: str) -> None:
        """Have a channel's posts reach this program's inbox. A new channel is created."""
        client = await self._message_client()
        await client.set_membership(channel, None, joined=True)

    async def leave(self, channel: str) -> None:
        """Stop a channel's posts from reaching this program's inbox."""
        client = await self._message_client()
        await client.set_membership(channel, None, joined=False)

    async def submit_result(
        self, data: Any, *, final: bool = True, metadata: Mapping[str, Any] | None = None
    ) -> None:
        """Submit the result of the agent in which this program runs.

        Args:
            data: The result, as JSON data or a Pydantic model.
            final: Pass False for an interim result, which does not end `wait_for_result`.
            metadata: Any further facts about the result.

        Raises:
            InvalidResult: The result does not fit its schema. The error's `faults` say why.
            InvalidRequest: This program is not running in an agent.
        """
        data, metadata = to_jsonable_python([data, metadata])
        group = await self._open()
        await group.agents.submit_result(data, final, metadata)

    def add_listener(self, name: str, listener: Callback) -> Callable[[], None]:
        """Call `listener` for each event of one kind, anywhere in the workspace.

        A listener gets its events in order, and a slow listener delays only itself.

        Args:
            name: The kind, which may also be in camelCase. `agent_spawned`, `agent_ready`,
                `agent_idle`, `agent_blocked`, `agent_exited` and `agent_released` give an
                `AgentEvent`. `agent_result` gives an `AgentResult`, and `delivery` a
                `DeliveryEvent`. `message` gives each message, and confirms those to this program.
            listener: A function of one argument, sync or async.

        Returns:
            A function that removes the listener.

        Raises:
            InvalidRequest: There is no such kind of event.
            Forbidden: This program runs in an agent, which may not listen to a workspace.
        """
        if self._target.has_agent_token:
            raise Forbidden("An agent cannot listen to a workspace. Use the waits, or `inbox`.")
        name = listener_name(name)
        if name != MESSAGE:
            return self._listeners.add(name, listener)

        def confirm_and_call(message: MessageView) -> object:
            if self._group:
                self._group.confirm_if_ours(message)
            return listener(message)

        return self._listeners.add(name, confirm_and_call)

    async def _open(self) -> AgentGroup:
        """Return the open group, and connect first if need be."""
        if self._group:
            return self._group
        async with self._open_lock:
            if self._closed.is_set():
                raise InvalidRequest("This AgentRelay has been closed. Make another.")
            self._group = self._group or await self._connect()
            return self._group

    async def _message_client(self) -> MessageClient:
        group = await self._open()
        return group.messages

    async def _connect(self) -> AgentGroup:
        async with AsyncExitStack() as resources:
            target = self._target
            if self._on_stderr and not target.is_remote:
                target = await self._forward_logs(resources, CallbackQueue(self._on_stderr))
            caller = await resources.enter_async_context(
                open_caller(self._workspace, LOGGER, self._name, target, self._timeout)
            )
            group = await resources.enter_async_context(
                open_group(caller, self._listeners, self._channels, self._timeout)
            )
            self._resources = resources.pop_all()
        task = asyncio.create_task(self._close_with_the_loop())
        _open_relays.add(task)
        task.add_done_callback(_open_relays.remove)
        return group

    async def _close_with_the_loop(self) -> None:
        """Close this object if the event loop ends first, which cancels this task."""
        try:
            await self._closed.wait()
        except asyncio.CancelledError:
            await self.close()
            raise

    async def _forward_logs(self, resources: AsyncExitStack, lines: CallbackQueue) -> TargetStack:
        """Start forwarding the stack's logs. Return a target that forwards `relay up` too."""
        loop = asyncio.get_running_loop()
        target = self._target
        resources.push_async_callback(close_queues, lines)
        await resources.enter_async_context(forward_logs(target.home.logs, lines.put))

        def from_relay_up(printed: str) -> None:
            for line in printed.splitlines():
                loop.call_soon_threadsafe(lines.put, f"relay up: {line}")

        return replace(target, starter=replace(target.starter, on_stderr=from_relay_up))
