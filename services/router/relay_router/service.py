"""The router's process."""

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
    ForwardMail,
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
    run_service("router", ServiceSettings, _main)


async def _main(settings: ServiceSettings, platform: Platform) -> None:
    bus = platform.bus
    deciders = (MessageDecider(), MailboxDecider(), DirectoryDecider(), RosterDecider())
    runtime = Runtime(deciders, platform.stores)
    post_office = CommandHandlers(runtime, platform.blobs)
    notices = Subscription(platform.database, NoticeSubscriber(runtime, post_office))
    await commits.listen(bus, runtime.categories, runtime.on_commit)
    await commits.listen_to_digest(bus, notices.on_commit)
    await bus.serve(SendMessage, post_office.send)
    await bus.serve(ResendDeadLetter, post_office.resend)
    await bus.serve(ForwardMail, post_office.forward)
    await bus.serve(PeekMailbox, post_office.peek)
    await bus.serve(TakeMessages, post_office.to_mailbox)
    await bus.serve(SettleMessages, post_office.to_mailbox)
    await bus.serve(FetchMessages, post_office.to_mailbox)
    await bus.serve(ConfirmMessages, post_office.to_mailbox)
    await bus.serve(SetMembership, post_office.set_membership)
    await bus.serve(AddPerson, post_office.add_person)
    await bus.serve(CreateChannel, post_office.create_channel)
    await bus.serve(ListChannels, post_office.list_channels)
    await platform.run(notices.run())
