"""The router's process: it connects the handlers and the subscriber, and runs them."""

from relay_domain.agents.roster import RosterDecider
from relay_domain.messages.decide import MailboxDecider
from relay_domain.messages.directory import DirectoryDecider
from relay_domain.messages.message import MessageDecider
from relay_platform.bus import commits
from relay_platform.log.runtime import Runtime
from relay_platform.log.subscribers import Subscription
from relay_platform.service.platform import Platform
from relay_platform.service.process import run_service
from relay_platform.service.settings import ServiceSettings
from relay_proto.messages.commands import (
    AddPerson,
    ConfirmMessages,
    CreateChannel,
    FetchMessages,
    ForwardMessages,
    ListChannels,
    PeekMailbox,
    ResendDeadLetter,
    SendMessage,
    SetMembership,
    SettleMessages,
    TakeMessages,
)
from relay_router.handlers import CommandHandlers
from relay_router.notices import NoticeSubscriber


def serve() -> None:
    """Run the router until it is told to stop."""
    run_service("router", ServiceSettings, _main)


async def _main(settings: ServiceSettings, platform: Platform) -> None:
    bus = platform.bus
    deciders = (MessageDecider(), MailboxDecider(), DirectoryDecider(), RosterDecider())
    runtime = Runtime(deciders, platform.stores)
    handlers = CommandHandlers(runtime, platform.blobs)
    notices = Subscription(platform.database, NoticeSubscriber(runtime, handlers))
    await commits.listen(bus, runtime.categories, runtime.on_commit)
    await commits.listen_to_digest(bus, notices.on_commit)
    await bus.serve(SendMessage, handlers.send)
    await bus.serve(ResendDeadLetter, handlers.resend)
    await bus.serve(ForwardMessages, handlers.forward)
    await bus.serve(PeekMailbox, handlers.peek)
    await bus.serve(TakeMessages, handlers.execute_on_mailbox)
    await bus.serve(SettleMessages, handlers.execute_on_mailbox)
    await bus.serve(FetchMessages, handlers.execute_on_mailbox)
    await bus.serve(ConfirmMessages, handlers.execute_on_mailbox)
    await bus.serve(SetMembership, handlers.set_membership)
    await bus.serve(AddPerson, handlers.add_person)
    await bus.serve(CreateChannel, handlers.create_channel)
    await bus.serve(ListChannels, handlers.list_channels)
    await platform.run(notices.run())
