"""Structured logging: services, and the libraries in them, write JSON lines to stderr.

This is the log that operators read. The event log is in `relay_platform.log`.
"""

import logging
import sys
from contextlib import suppress

import structlog
from structlog.typing import EventDict, Processor

from relay_proto.traces import TraceContext

logger = structlog.stdlib.get_logger()


class _Stderr(structlog.WriteLogger):
    """Ignores write errors, so that a full disk loses the line and does not fail the work."""

    def msg(self, message: str) -> None:
        with suppress(OSError):
            super().msg(message)

    debug = info = warning = error = critical = exception = msg


def bind_trace(traceparent: str | None) -> None:
    """Add the trace's ids to every later line of this task, and of the tasks that it starts."""
    structlog.contextvars.bind_contextvars(traceparent=traceparent)


def configure_logging(service: str) -> None:
    """Send structlog's and the standard library's lines to stderr, with the service's name."""

    def add_service_and_trace(logger: object, level: str, line: EventDict) -> EventDict:
        line["service"] = service
        if context := TraceContext.parse(line.pop("traceparent", None)):
            line["trace_id"] = context.trace_id
            if not context.is_placeholder:
                line["span_id"] = context.span_id
        return line

    shared_processors: list[Processor] = [
        structlog.contextvars.merge_contextvars,
        add_service_and_trace,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        # A plain traceback: one with local variables would print secrets.
        structlog.processors.format_exc_info,
    ]
    as_json = structlog.processors.JSONRenderer()
    structlog.configure(
        processors=[*shared_processors, as_json],
        logger_factory=lambda *_: _Stderr(sys.stderr),
        cache_logger_on_first_use=True,
    )
    library_handler = logging.StreamHandler()
    library_handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            as_json, foreign_pre_chain=[structlog.stdlib.add_logger_name, *shared_processors]
        )
    )
    logging.basicConfig(level=logging.WARNING, handlers=[library_handler], force=True)
    logging.captureWarnings(True)
