"""Traces, derived from the log. So no span dies with a process, and no step waits for one."""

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


async def duties(settings: ServiceSettings, platform: Platform) -> list[Coroutine[Any, Any, Any]]:
    """None while tracing is off, and OpenTelemetry is then never loaded."""
    try:
        wanted = trace_settings()
    except InvalidSettings as error:
        # The variables may be meant for another program, and must not stop the read models.
        logger.error("tracing is off", error=str(error))
        return []
    if not wanted:
        await retry_on_outage(lambda: unsubscribe(platform.database, TRACES), "turning tracing off")
        return []

    from relay_projector.tracing.collector import Collector
    from relay_projector.tracing.tracer import Tracer

    tracer = Tracer(platform.stores, Collector(wanted), wanted.captures_content)
    own_connection = await database.connect(settings.database_url.get_secret_value(), TRACES)
    subscription = ExternalSubscription(own_connection, tracer)
    await retry_on_outage(subscription.enrol, "turning tracing on")
    return [subscription.run()]
