"""Sends spans to an OpenTelemetry collector, over OTLP.

Nothing is queued here. A failed export raises, and the tracer then makes the same spans again from
the log.

With no endpoint, OpenTelemetry is not loaded.
"""

import logging
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import get_args
from urllib.parse import urlsplit

import requests
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import SpanExportResult
from opentelemetry.sdk.trace.sampling import Decision
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from prometheus_client import Counter

from relay_host.processes.threads import run_in_thread
from relay_platform.logging import logger
from relay_platform.service.settings import TraceSettings
from relay_projector.tracing.spans import Service, Span
from relay_proto import __version__
from relay_proto.errors import Unavailable
from relay_proto.http import LOOPBACK_HOSTS
from relay_proto.traces import TraceContext

SPANS = Counter("relay_spans", "Spans that the collector took, or refused for good.", ["outcome"])
FAILURES = Counter("relay_span_export_failures", "Exports that are to be tried again.")

_BAD_REQUEST = 400
_TOO_LARGE = 413
_EPOCH = datetime.fromtimestamp(0, UTC)
_MICROSECOND = timedelta(microseconds=1)
_SCOPE = InstrumentationScope("relay", __version__)
_UNSET = trace.Status()


class _Resource(Resource):
    def __hash__(self) -> int:
        """Hash by identity, since the default writes JSON, and runs for every span."""
        return id(self)


class Collector:
    """The client for the collector that the `OTEL_*` variables name."""

    def __init__(self, settings: TraceSettings) -> None:
        # OpenTelemetry logs the endpoint and malformed headers, and either may hold a credential.
        logging.getLogger("opentelemetry").setLevel(logging.CRITICAL)
        provider = TracerProvider(shutdown_on_exit=False)
        self._sampler = provider.sampler
        self._decide = lru_cache(maxsize=1024)(self._ask_sampler)
        self._resources: dict[str, Resource] = {}
        for service in get_args(Service):
            attributes = {
                "service.version": __version__,
                **provider.resource.attributes,
                "service.name": f"{settings.service_name}-{service}",
            }
            attributes.pop("service.instance.id", None)  # That id would be the projector's.
            self._resources[service] = _Resource(attributes)
        # The exporter says only that it failed, and what to do next depends on the status.
        self._status: int | None = None
        session = requests.Session()
        if urlsplit(settings.endpoint).hostname in LOOPBACK_HOSTS:
            session.trust_env = False  # A proxy has a loopback of its own.
        session.hooks["response"].append(self._record_status)
        self._exporter = OTLPSpanExporter(session=session, timeout=settings.timeout_seconds)

    def samples(self, context: TraceContext) -> bool:
        """Return whether to send a span. Only its trace counts, so no trace is sent in part."""
        return self._decide(context._replace(span_id="1"))

    async def send(self, spans: Sequence[Span]) -> None:
        """Export spans, and raise `Unavailable` if they should be tried again.

        A batch that is too large is split. Spans that the collector refuses for good are dropped.
        """
        if not spans:
            return
        self._status = None
        result = await run_in_thread(
            lambda: self._exporter.export([self._to_readable_span(span) for span in spans])
        )
        if result is SpanExportResult.SUCCESS:
            SPANS.labels("sent").inc(len(spans))
        elif self._status == _TOO_LARGE and len(spans) > 1:
            await self.send(spans[: len(spans) // 2])
            await self.send(spans[len(spans) // 2 :])
        elif self._status in (_BAD_REQUEST, _TOO_LARGE):
            SPANS.labels("refused").inc(len(spans))
            logger.error("the collector refused spans", status=self._status, spans=len(spans))
        else:
            FAILURES.inc()
            what = f"answered {self._status}" if self._status else "did not answer"
            raise Unavailable(f"The collector {what}. Check it, and OTEL_EXPORTER_OTLP_*.")

    def _record_status(self, response: requests.Response, **options: object) -> None:
        self._status = response.status_code

    def _ask_sampler(self, context: TraceContext) -> bool:
        # A trace that began in Relay has no caller whose decision the sampler could follow.
        undecided = context.began_in_relay and context.sampled
        caller = trace.INVALID_SPAN if undecided else trace.NonRecordingSpan(_span_context(context))
        parent = trace.set_span_in_context(caller)
        result = self._sampler.should_sample(parent, int(context.trace_id, 16), "")
        return result.decision is Decision.RECORD_AND_SAMPLE

    def _to_readable_span(self, span: Span) -> ReadableSpan:
        attributes = {**span.shared, **span.attributes, "error.type": span.error}
        return ReadableSpan(
            span.name,
            _span_context(span.context),
            parent=_span_context(span.context._replace(span_id=span.parent_id))
            if span.parent_id
            else None,
            resource=self._resources[span.service],
            attributes={name: value for name, value in attributes.items() if value is not None},
            links=[trace.Link(_span_context(span.link))] if span.link else (),
            kind=trace.SpanKind[span.kind],
            status=trace.Status(trace.StatusCode.ERROR, span.error) if span.error else _UNSET,
            start_time=_nanoseconds(span.start),
            end_time=_nanoseconds(span.end),
            instrumentation_scope=_SCOPE,
        )


def _nanoseconds(time: datetime) -> int:
    return (time - _EPOCH) // _MICROSECOND * 1000


def _span_context(context: TraceContext) -> trace.SpanContext:
    trace_id, span_id, flags = (int(part, 16) for part in context)
    return trace.SpanContext(trace_id, span_id, False, trace.TraceFlags(flags))
