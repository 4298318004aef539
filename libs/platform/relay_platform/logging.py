"""Services log JSON lines to stderr, and so do the libraries in them."""

import logging
import sys
from contextlib import suppress

import structlog
from structlog.typing import EventDict, Processor

from relay_proto.traces import TraceContext

logger = structlog.stdlib.get_logger()


class _Stderr(structlog.WriteLogger):
    """A full disk costs the line, and not the work that it tells of."""

    def msg(self, message: str) -> None:
        with suppress(OSError):
            super().msg(message)

    debug = info = warning = error = critical = exception = msg


def bind_trace(traceparent: str | None) -> None:
    """From here on, the lines of this task and of those that it starts name that trace."""
    structlog.contextvars.bind_contextvars(traceparent=traceparent)


def configure_logging(service: str) -> None:
    def add_service_and_trace(logger: object, level: str, line: EventDict) -> EventDict:
        line["service"] = service
        if context := TraceContext.parse(line.pop("traceparent", None)):
            line["trace_id"] = context.trace_id
            if not context.is_placeholder:
                line["span_id"] = context.span_id
        return line

    facts: list[Processor] = [
        structlog.contextvars.merge_contextvars,
        add_service_and_trace,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        # A plain traceback: one with local variables would print secrets.
        structlog.processors.format_exc_info,
    ]
    as_json = structlog.processors.JSONRenderer()
    structlog.configure(
        processors=[*facts, as_json],
        logger_factory=lambda *_: _Stderr(sys.stderr),
        cache_logger_on_first_use=True,
    )
    libraries = logging.StreamHandler()
    libraries.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            as_json, foreign_pre_chain=[structlog.stdlib.add_logger_name, *facts]
        )
    )
    logging.basicConfig(level=logging.WARNING, handlers=[libraries], force=True)
    logging.captureWarnings(True)
