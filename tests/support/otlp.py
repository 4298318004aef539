"""A collector on loopback that decodes real OTLP, and that can be told to misbehave."""

import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


@dataclass
class Received:
    name: str
    trace_id: str
    id: str
    parent: str
    start: int
    end: int
    error: str
    links: list
    resource: dict
    attributes: dict

    @property
    def service(self):
        return self.resource["service.name"]


@dataclass
class Sink:
    url: str = ""
    bodies: list = field(default_factory=list)
    """Of the requests that it accepted."""
    headers: list = field(default_factory=list)
    """Of every request."""
    status: int = 200
    max_bytes: float = float("inf")
    answering: threading.Event = field(default_factory=threading.Event)

    def spans(self, trace_id=None):
        found = [span for body in self.bodies for span in decode(body)]
        return [span for span in found if trace_id in (None, span.trace_id)]

    @contextmanager
    def hanging(self):
        """It takes requests, answers none of them in the block, and drops them."""
        self.answering.clear()
        try:
            yield
        finally:
            self.answering.set()

    def take(self, headers, body):
        hung = not self.answering.is_set()
        self.headers.append(headers)
        self.answering.wait()
        status = 500 if hung else 413 if len(body) > self.max_bytes else self.status
        self.bodies += [body] * (status == 200)
        return status


@contextmanager
def otlp_sink():
    sink = Sink()
    sink.answering.set()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            status = sink.take(self.headers, body) if self.path == "/v1/traces" else 404
            with suppress(ConnectionError):
                self.send_response(status)
                self.send_header("Content-Length", "0")
                self.end_headers()

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        sink.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield sink
        finally:
            sink.answering.set()
            server.shutdown()


def decode(body):
    for group in ExportTraceServiceRequest.FromString(body).resource_spans:
        for span in (span for scope in group.scope_spans for span in scope.spans):
            yield Received(
                span.name,
                *(id.hex() for id in (span.trace_id, span.span_id, span.parent_span_id)),
                span.start_time_unix_nano,
                span.end_time_unix_nano,
                span.status.message,
                [link.span_id.hex() for link in span.links],
                _values(group.resource.attributes),
                _values(span.attributes),
            )


def _values(pairs):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in pairs}


def outline(spans, under=""):
    """The tree, a line for each span. Each must be there once, and hang from `under`."""
    assert len({span.id for span in spans}) == len(spans), "a span was sent twice"

    def below(parent, depth):
        for span in sorted((s for s in spans if s.parent == parent), key=lambda s: s.start):
            yield "  " * depth + span.name + f" !{span.error}" * bool(span.error)
            yield from below(span.id, depth + 1)

    lines = list(below(under, 0))
    assert len(lines) == len(spans), f"not connected: {[s.name for s in spans]}, {lines}"
    return lines


def named(spans, name):
    [span] = [span for span in spans if span.name == name]
    return span
