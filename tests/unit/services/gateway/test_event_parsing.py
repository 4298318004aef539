"""Requests as events, and events as they leave again."""

import json
from datetime import UTC, datetime
from itertools import count
from urllib.parse import urlencode

import pytest

from relay_gateway.events.hooks import event_from_delivery, signature_problem
from relay_gateway.events.parsing import parse_events
from relay_projector.webhooks import delivery_outcome, parse_retry_after, retry_delay
from relay_proto.errors import RelayError
from relay_proto.events.cloudevents import (
    BATCH_MEDIA_TYPE,
    STRUCTURED_MEDIA_TYPE,
    encode_cloud_event,
    encode_inbound,
)
from relay_proto.events.events import HookAdded
from relay_proto.streams import RecordedEvent

EVENT = {"specversion": "1.0", "id": "1", "source": "/ci", "type": "ci.done"}
BINARY = {f"ce-{name}": value for name, value in EVENT.items()}
GITHUB = HookAdded(name="gh", kind="github", nonce="n")


def as_json(content_type=STRUCTURED_MEDIA_TYPE, **fields):
    return {"content-type": content_type}, json.dumps(EVENT | fields).encode()


def recorded(event):
    key, now = event.stream("home").key, datetime.now(UTC)
    return RecordedEvent(
        7, key, 1, event.stored_type, 1, now, "c", "me", "t", False, event.encode()
    )


def round_trip(headers, body):
    [event] = parse_events(headers, body)
    encoded = encode_inbound(recorded(event), event)
    assert b"\n" not in encoded
    return json.loads(encoded)


@pytest.mark.parametrize(
    ("content_type", "body", "member"),
    [
        ("application/json", b'\xef\xbb\xbf{\r\n "a": "\\u0000"}', {"data": {"a": "\0"}}),
        ("application/vnd.ci+JSON; charset=utf-8", b"[1]", {"data": [1]}),
        ("text/plain", "é\n".encode(), {"data": "é\n"}),
        ("text/plain; charset=latin-1", b"\xe9", {"data": "é"}),
        ("text/plain", b"\xff", {"data_base64": "/w=="}),
        ("text/plain", b"\n" * 60_000, {"data": "\n" * 60_000}),
        ("image/png", b"\0" * 90_000, {"data_base64": "AAAA" * 30_000}),
        (None, b'{"a": 1}', {"data": {"a": 1}}),
        ("application/json", b"", {}),
    ],
    ids=count(),
)
def test_binary_data_leaves_as_it_came(content_type, body, member):
    left = round_trip(BINARY | ({"content-type": content_type} if content_type else {}), body)
    assert {name: left[name] for name in ("data", "data_base64") if name in left} == member


def test_an_event_keeps_its_attributes_and_gains_its_place_in_the_log():
    left = round_trip(
        *as_json(f"{STRUCTURED_MEDIA_TYPE.upper()}; charset=utf-8", team=3, subject=None)
    )
    assert left.items() >= (EVENT | {"team": 3, "relayposition": "7"}).items()
    assert "subject" not in left


def test_a_leap_second_is_a_time():
    assert round_trip(*as_json(time="2016-12-31T23:59:60Z"))["time"] == "2016-12-31T23:59:60Z"


def test_a_header_is_decoded_once():
    assert round_trip(BINARY | {"ce-subject": '"%C3%A9%2520"'}, b"")["subject"] == "é%20"


def test_a_backslash_escapes_any_character_but_only_in_a_quoted_header():
    assert round_trip(BINARY | {"ce-subject": r'"a\\\"b\c"'}, b"")["subject"] == r"a\"bc"
    assert round_trip(BINARY | {"ce-subject": r"a\\b"}, b"")["subject"] == r"a\\b"


def test_large_data_leaves_as_a_reference_where_it_is_not_fetched():
    [event] = parse_events(*as_json(data="x" * 70_000))
    left = json.loads(encode_cloud_event(recorded(event)))
    assert (left["dataref"], "data" in left) == (f"/v1/blobs/{event.data.blob}", False)


def test_source_and_id_together_tell_an_event():
    pairs = [("a", "bc"), ("ab", "c"), ("a", "bc")]
    streams = [
        parse_events(*as_json(source=s, id=i, data=n))[0].stream("w")
        for n, (s, i) in enumerate(pairs)
    ]
    assert streams[0] == streams[2] != streams[1]


@pytest.mark.parametrize(
    ("request_", "status", "said"),
    [
        (as_json(id=None), 400, "id: Field required"),
        (as_json(id=""), 400, "id: '' must be one line"),
        (as_json(id=1), 400, "id: Input should be a valid string"),
        (as_json(source="a\nb"), 400, "source: "),
        (as_json(specversion="0.3"), 400, "specversion: Input should be '1.0'"),
        (as_json(type="relay.run.ended"), 400, "Relay's own"),
        (as_json(source="/hooks/gh"), 400, "are Relay's"),
        (as_json(type="t" * 257), 400, "type: "),
        (as_json(time="2030-01-01"), 400, "RFC 3339"),
        (as_json(time="2030-13-01T00:00:00Z"), 400, "month"),
        (as_json(correlation_id="1"), 400, "cannot name an attribute"),
        (as_json(extra={"a": 1}), 400, "32-bit"),
        (as_json(extra=2**31), 400, "32-bit"),
        (as_json(extra="x" * 17_000), 400, "16 KiB"),
        (as_json(data=1, data_base64="AA=="), 400, "not both"),
        (as_json(data_base64="!"), 400, "not Base64"),
        (as_json(data="\ud800"), 400, "surrogate"),
        (as_json(data=float("nan")), 400, "not a finite number"),
        (as_json(data="x" * 2**20), 413, "RELAY_MAX_EVENT_BYTES"),
        (as_json("application/cloudevents+avro"), 415, "only as JSON"),
        (as_json("application/json"), 400, "no CloudEvent"),
        (as_json(BATCH_MEDIA_TYPE), 400, "is a JSON list"),
        (({"content-type": STRUCTURED_MEDIA_TYPE}, b"[" * 100_000), 400, "nested deeper"),
        (({"content-type": STRUCTURED_MEDIA_TYPE}, b"\xff"), 400, "UTF-8"),
        (({"content-type": STRUCTURED_MEDIA_TYPE}, b"[]"), 400, BATCH_MEDIA_TYPE),
        (
            ({"content-type": BATCH_MEDIA_TYPE}, json.dumps([EVENT, {}, 3]).encode()),
            400,
            "1.id: Field",
        ),
        (
            ({"content-type": BATCH_MEDIA_TYPE}, json.dumps([EVENT] * 1001).encode()),
            413,
            "up to 1,000",
        ),
        (
            (
                {"content-type": BATCH_MEDIA_TYPE},
                json.dumps([EVENT | {"data": "x" * 2**20}]).encode(),
            ),
            413,
            "MiB",
        ),
        ((BINARY | {"content-type": "application/json"}, b"{"), 400, "not JSON"),
        ((BINARY | {"ce-id": "%ff"}, b""), 400, "ce-id: Percent-encode"),
        ((BINARY | {"ce-id": "\udcff"}, b""), 400, "id: "),
        ((BINARY | {"ce-data": "1"}, b""), 400, "cannot name an attribute"),
    ],
    ids=count(),
)
def test_a_refusal_names_its_cause(request_, status, said):
    with pytest.raises(RelayError) as refused:
        parse_events(*request_)
    assert (refused.value.status, said in str(refused.value)) == (status, True), refused.value
    assert refused.value.problem().encode()


def test_githubs_published_example_is_accepted_and_nothing_else():
    digest = "757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"
    secret, headers = "It's a Secret to Everybody", {"x-hub-signature-256": f"sha256={digest}"}
    assert signature_problem(GITHUB, secret, headers, b"Hello, World!") is None
    assert "is wrong" in signature_problem(GITHUB, secret, headers, b"Hello, World?")
    assert "is wrong" in signature_problem(GITHUB, secret, {"x-hub-signature-256": "é"}, b"")
    assert "has no" in signature_problem(GITHUB, secret, {}, b"")


def test_github_may_send_json_or_a_form():
    payload = json.dumps({"action": "opened", "repository": {"full_name": "é/a+b c"}})
    headers = {"x-github-event": "pull_request", "x-github-delivery": "d1"}
    bodies = (payload, urlencode({"payload": payload}))
    one, other = (event_from_delivery(GITHUB, headers, body.encode()) for body in bodies)
    assert (one, one.attributes["source"]) == (other, "/hooks/gh")
    assert (one.stored_type, one.attributes["subject"]) == (
        "com.github.pull_request.opened",
        "é/a+b c",
    )


@pytest.mark.parametrize(
    ("status", "tries", "outcome"),
    [
        (204, 1, "delivered"),
        (410, 1, "disabled"),
        *((status, 10**6, "again") for status in (None, 301, 400, 401, 415, 503)),
        (413, 2, "again"),
        (413, 3, "dropped"),
        (422, 3, "dropped"),
    ],
)
def test_a_webhook_is_tried_until_it_takes_the_event_or_refuses_it(status, tries, outcome):
    assert delivery_outcome(status, tries) == outcome


def test_the_pauses_between_tries_grow_to_five_minutes():
    assert [retry_delay(tries) for tries in (1, 2, 3, 11, 10**6)] == [0.5, 1, 2, 300, 300]


@pytest.mark.parametrize(
    ("retry_after", "pause"),
    [
        ("120", 120),
        ("9" * 400, 300),
        ("Tue, 01 Jan 2030 00:01:00 GMT", 60),
        ("Tue Jan  1 00:01:00 2030", 60),
        ("Mon, 01 Jan 2029 00:00:00 GMT", 0.5),
        ("soon", 0.5),
        ("", 0.5),
    ],
)
def test_a_webhook_may_ask_for_a_longer_pause(retry_after, pause):
    now = datetime(2030, 1, 1, tzinfo=UTC)
    assert retry_delay(1, parse_retry_after(retry_after, now)) == pause
