"""The limits on requests for each token, and on wrong credentials for each address."""

import pytest

from relay_gateway import guard
from relay_gateway.guard import RateLimiter, WindowCounter
from relay_proto.errors import RateLimited


def test_a_token_has_5000_requests_in_each_second():
    limiter = RateLimiter()
    for _ in range(5000):
        limiter.admit("a", 7.1)
    with pytest.raises(RateLimited, match="5,000"):
        limiter.admit("a", 7.9)
    limiter.admit("b", 7.9)
    limiter.admit("a", 8.0)


def test_an_address_has_30_failures_in_each_minute():
    limiter = RateLimiter()
    assert [bool(limiter.record_failure("a", 61)) for _ in range(31)] == [False] * 30 + [True]
    assert (limiter.record_failure("b", 119), limiter.record_failure("a", 120)) == (None, None)


def test_many_addresses_take_bounded_memory(monkeypatch):
    monkeypatch.setattr(guard, "MAX_KEYS", 2)
    window = WindowCounter(60)
    assert [window.count(key, 0) for key in "abcdea"] == [1, 1, 1, 2, 3, 2]
    assert len(window.counts) == 3
