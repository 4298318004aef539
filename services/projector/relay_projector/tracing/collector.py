"""Sending spans over OTLP. Nothing is queued: until the collector has them, the log does."""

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

_BAD_REQUEST, _TOO_LARGE = 400, 413
_EPOCH, _MICROSECOND = datetime.fromtimestamp(0, UTC), timedelta(microseconds=1)
_SCOPE = InstrumentationScope("relay", __version__)
_UNSET = trace.Status()


class _Resource(Resource):
    def __hash__(self) -> int:
        """The encoder hashes it for each span, which the SDK does by writing it as JSON."""
        return id(self)


class Collector:
    def __init__(self, settings: TraceSettings) -> None:
        # Its lines quote the endpoint and malformed headers, and either may hold a credential.
        logging.getLogger("opentelemetry").setLevel(logging.CRITICAL)
        provider = TracerProvider(shutdown_on_exit=False)
        self._sampler = provider.sampler
        self._decide = lru_cache(maxsize=1024)(self._ask_sampler)
        self._resources: dict[str, Resource] = {}
        for service in get_args(Service):
            own = {"service.name": f"{settings.service_name}-{service}"}
            facts = {"service.version": __version__, **provider.resource.attributes, **own}
            facts.pop("service.instance.id", None)  # That is the projector's.
            self._resources[service] = _Resource(facts)
        # The exporter says only that it failed, and what to do next depends on the status.
        self._status: int | None = None
        session = requests.Session()
        if urlsplit(settings.endpoint).hostname in LOOPBACK_HOSTS:
            session.trust_env = False  # A proxy has a loopback of its own.
        session.hooks["response"].append(self._note_status)
        self._exporter = OTLPSpanExporter(session=session, timeout=settings.timeout_seconds)

    def samples(self, context: TraceContext) -> bool:
        """It depends only on the trace, so a trace is sent whole or not at all."""
        return self._decide(context._replace(span_id="1"))

    async def send(self, spans: Sequence[Span]) -> None:
        if not spans:
            return
        self._status = None
        result = await run_in_thread(lambda: self._exporter.export([*map(self._readable, spans)]))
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

    def _note_status(self, response: requests.Response, **options: object) -> None:
        self._status = response.status_code

    def _ask_sampler(self, context: TraceContext) -> bool:
        undecided = context.began_in_relay and context.sampled
        caller = trace.INVALID_SPAN if undecided else trace.NonRecordingSpan(_ids(context))
        under = trace.set_span_in_context(caller)
        result = self._sampler.should_sample(under, int(context.trace_id, 16), "")
        return result.decision is Decision.RECORD_AND_SAMPLE

    def _readable(self, span: Span) -> ReadableSpan:
        facts = {**span.shared, **span.attributes, "error.type": span.error}
        return ReadableSpan(
            span.name,
            _ids(span.context),
            parent=_ids(span.context._replace(span_id=span.parent_id)) if span.parent_id else None,
            resource=self._resources[span.service],
            attributes={name: value for name, value in facts.items() if value is not None},
            links=[trace.Link(_ids(span.link))] if span.link else (),
            kind=trace.SpanKind[span.kind],
            status=trace.Status(trace.StatusCode.ERROR, span.error) if span.error else _UNSET,
            start_time=(span.start - _EPOCH) // _MICROSECOND * 1000,
            end_time=(span.end - _EPOCH) // _MICROSECOND * 1000,
            instrumentation_scope=_SCOPE,
        )


def _ids(context: TraceContext) -> trace.SpanContext:
    trace_id, span_id, flags = (int(part, 16) for part in context)
    return trace.SpanContext(trace_id, span_id, False, trace.TraceFlags(flags))
