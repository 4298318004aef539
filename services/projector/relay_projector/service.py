"""The projector's process.

The read models, the publisher, the webhooks and the tracer each follow the log from a position of
their own, so none holds up another.
"""

from relay_platform.bus import commits
from relay_platform.bus.jetstream import EVENTS, require_stream
from relay_platform.log.subscribers import Subscription
from relay_platform.outages import run_every
from relay_platform.postgres.vault import Vault
from relay_platform.service.platform import Platform
from relay_platform.service.process import run_service
from relay_platform.service.settings import SecretSettings
from relay_projector import tracing
from relay_projector.publisher import Publisher
from relay_projector.read_models import ReadModels
from relay_projector.replay import ReplayHandler
from relay_projector.webhooks import WebhookSender
from relay_proto.stack import Replay


def serve() -> None:
    """Run the projector until it is told to stop."""
    run_service("projector", SecretSettings, _main)


async def _main(settings: SecretSettings, platform: Platform) -> None:
    await require_stream(platform.bus, EVENTS)
    subscribers = (ReadModels(), Publisher(platform.bus))
    subscriptions = [Subscription(platform.database, subscriber) for subscriber in subscribers]
    vault = Vault(platform.database, settings.secret_key)
    webhooks = WebhookSender(platform, vault, settings.lease_seconds)
    await commits.listen_to_digest(
        platform.bus,
        webhooks.on_commit,
        *(subscription.on_commit for subscription in subscriptions),
    )
    await platform.bus.serve(Replay, ReplayHandler(platform.database).handle)
    await platform.run(
        *(subscription.run() for subscription in subscriptions),
        *await tracing.start_tracing(settings, platform),
        webhooks.run(),
        run_every(3600, platform.log.forget_old_answers, "forgetting old answers"),
    )
