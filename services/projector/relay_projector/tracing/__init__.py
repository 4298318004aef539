"""OpenTelemetry traces, derived from the log, so no span dies with a process or slows a step.

Start reading at `tracer`, which follows the log. A tracker for each feature (`runs`, `agents`,
`messages`, `planrelay`) turns one stream's events into `spans`, with the attributes of `genai`. The
`collector` sends them.
"""

from collections.abc import Coroutine
from typing import Any

from relay_platform.log.subscribers import ExternalSubscription, unsubscribe
from relay_platform.logging import logger
from relay_platform.outages import retry_on_outage
from relay_platform.postgres import database
from relay_platform.service.platform import Platform
from relay_platform.service.settings import ServiceSettings, trace_settings
from relay_proto.errors import InvalidSettings

TRACES = "traces"
"""The name of the tracer's subscription."""


async def start_tracing(
    settings: ServiceSettings, platform: Platform
) -> list[Coroutine[Any, Any, Any]]:
    """Subscribe the tracer, and return the loops to run: none while tracing is off."""
    try:
        tracing = trace_settings()
    except InvalidSettings as error:
        # The variables may be meant for another program, and must not stop the read models.
        logger.error("tracing is off", error=str(error))
        return []
    if not tracing:
        await retry_on_outage(lambda: unsubscribe(platform.database, TRACES), "turning tracing off")
        return []

    # Imported late, so that OpenTelemetry is never loaded while tracing is off.
    from relay_projector.tracing.collector import Collector
    from relay_projector.tracing.tracer import Tracer

    tracer = Tracer(platform.stores, Collector(tracing), tracing.captures_content)
    own_connection = await database.connect(settings.database_url.get_secret_value(), TRACES)
    subscription = ExternalSubscription(own_connection, tracer)
    await retry_on_outage(subscription.enrol, "turning tracing on")
    return [subscription.run()]
