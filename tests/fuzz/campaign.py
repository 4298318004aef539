"""Sends each operation its example, that example spoiled, and what Schemathesis generates."""

import json
import time
from dataclasses import replace
from random import Random
from urllib.parse import quote, unquote, urlencode

import schemathesis
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis.errors import Unsatisfiable
from schemathesis import GenerationMode, checks
from schemathesis.core.failures import FailureGroup

from tests.fuzz.examples import EXAMPLES, NO_BODY, Request
from tests.fuzz.pins import pinned
from tests.fuzz.spoiling import spoiled
from tests.fuzz.world import WORKSPACE

CHECKS = [
    checks.not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_headers_conformance,
    checks.response_schema_conformance,
]
FROM_THE_EXAMPLE = 0.7
"""How often a part of a generated request gives way to the example's, which names real things."""
TRIES = 5
"""A 503 asks for the request again. A busy machine may give one, but not for good."""


class Campaign:
    def __init__(self, world, seed, examples):
        self.world, self.seed, self.examples = world, seed, examples
        self.findings, self.sent = {}, 0

    def run(self, only):
        schema = schemathesis.openapi.from_dict(self.world.http.get("/openapi.json").json())
        schema.config.generation.update(with_security_parameters=False)
        schemathesis.serializer.alias("application/gzip", "application/octet-stream")
        for result in schema.get_all_operations():
            fuzzer = OperationFuzzer(self, result.ok())
            if fuzzer.id in only or not only:
                began = time.monotonic()
                fuzzer.run()
                seconds = time.monotonic() - began
                print(
                    f"{fuzzer.id:24}{fuzzer.accepted:4} of{fuzzer.sent:4} accepted{seconds:6.1f} s"
                )
                self.sent += fuzzer.sent


class OperationFuzzer:
    def __init__(self, campaign, operation):
        self.campaign, self.operation, self.world = campaign, operation, campaign.world
        self.id = operation.definition.raw["operationId"]
        self.random = Random(f"{campaign.seed} {self.id}")
        self.sent = self.accepted = 0
        self.renew_example()

    def renew_example(self):
        self.example = EXAMPLES.get(self.id, lambda world: Request())(self.world)

    def run(self):
        assert self.id in EXAMPLES or "{" not in self.operation.path, f"Add {self.id} to EXAMPLES."
        if not (answer := self.send(self.example)).is_success:
            self.report("Its example is refused. Mend it in examples.py", answer)
        for spoil in list(spoiled(self.example, self.operation.definition.raw["parameters"])):
            self.send(spoil(self.example))
        for mode in GenerationMode:
            for case in self.generate(mode):
                self.send(self.mixed(request_of(case)))

    def generate(self, mode):
        """All before any is sent, since Hypothesis could not repeat a request on a live stack."""
        cases = []

        @seed(self.random.getrandbits(64))
        @settings(
            max_examples=self.campaign.examples,
            phases=[Phase.generate],
            database=None,
            deadline=None,
            suppress_health_check=list(HealthCheck),
        )
        @given(self.operation.as_strategy(generation_mode=mode))
        def collect(case):
            cases.append(case)

        try:
            collect()
        except Unsatisfiable:  # Some operations have nothing that could be wrong.
            assert mode is GenerationMode.NEGATIVE
        return cases

    def mixed(self, generated):
        def mix(ours, theirs):
            if not (isinstance(ours, dict) and isinstance(theirs, dict)):
                return theirs
            return theirs | {
                k: v for k, v in ours.items() if self.random.random() < FROM_THE_EXAMPLE
            }

        usual = {"X-Relay-Workspace": WORKSPACE, "Idempotency-Key": self.world.name()}
        return replace(
            generated,
            path=mix(self.example.path, generated.path),
            query=mix(self.example.query, generated.query),
            body=mix(self.example.body, generated.body),
            headers=mix(usual, generated.headers) | self.example.headers,
        )

    def send(self, request):
        built = self.build(pinned(request, self.id, self.world))
        for _ in range(TRIES):
            if (answer := self.world.http.send(built)).status_code != 503:
                break
        self.sent += 1
        self.accepted += answer.is_success
        try:
            case = self.operation.Case(path_parameters=dict.fromkeys(request.path, "x"))
            case.validate_response(answer, checks=CHECKS)
        except FailureGroup as group:
            for failure in group.exceptions:
                self.report(f"{failure.title}. {failure.message[:600]}", answer)
        if answer.is_success and built.method != "GET":
            self.renew_example()  # It may have been used up.
        return answer

    def build(self, request):
        path = {name: quote(encoded(value), safe="") for name, value in request.path.items()}
        query = [
            (encoded(name), encoded(one))
            for name, value in request.query.items()
            for one in (value if isinstance(value, list) else [value])
        ]
        # The server drops a connection after a fault of its own, which would fail the next request.
        headers, content = request.headers | {"Connection": "close"}, None
        if (body := request.body) is not NO_BODY:
            content = body if isinstance(body, bytes) else json.dumps(body).encode()
            headers["Content-Type"] = request.media_type
        if self.id == "receive_webhook":
            headers |= self.world.signature(content or b"")
        return self.world.http.build_request(
            self.operation.method.upper(),
            f"{self.operation.path.format(**path)}?{urlencode(query)}",
            headers={name: encoded(value).strip() for name, value in headers.items()},
            content=content,
        )

    def report(self, what, answer):
        request = answer.request
        self.campaign.findings.setdefault(
            (self.id, what[:100], answer.text[:150]),
            f"{self.id}: {what}\n  {request.method} {str(request.url)[:300]}\n"
            f"  {request.content[:3000]}\n  {answer.status_code} {answer.text[:600]}",
        )


def request_of(case):
    body = getattr(case.body, "data", case.body)  # Bytes come wrapped.
    is_sendable = body is None or isinstance(body, dict | list | str | bytes | int | float)
    return Request(
        path={name: unquote(str(value)) for name, value in case.path_parameters.items()},
        body=body if is_sendable else NO_BODY,
        query=dict(case.query),
        headers=dict(case.headers),
        media_type=case.media_type or "application/json",
    )


def encoded(value):
    return str(value).encode(errors="surrogatepass")
