import pytest

from relay_platform.postgres.url import DatabaseUrl
from relay_proto.errors import InvalidSettings

BASE = "postgresql://relay:secret@db.example.com/relay"


@pytest.mark.parametrize(
    ("query", "sslmode"),
    [
        ("", None),
        ("ssl=true", "require"),
        ("requiressl=1", "require"),
        ("channel_binding=prefer", None),
        ("channel_binding=require&sslmode=prefer", "require"),
        ("channel_binding=require&sslmode=verify-ca", "verify-ca"),
        ("sslrootcert=system", "verify-full"),
    ],
)
def test_whatever_needs_tls_requires_it(query, sslmode):
    assert DatabaseUrl.parse(f"{BASE}?{query}").parameters.get("sslmode") == sslmode


@pytest.mark.parametrize(
    "query",
    [
        "gssencmode=require",
        "require_auth=scram-sha-256",
        "requirepeer=postgres",
        "sslcrldir=/etc/crl",
        "sslcertmode=require",
        "sslsni=0",
        "channel_binding=required",
        "sslmode=disable&channel_binding=require",
        "sslrootcert=system&sslmode=require",
        "connect_timeout=soon",
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(query):
    with pytest.raises(InvalidSettings, match=query.partition("=")[0]) as refused:
        DatabaseUrl.parse(f"{BASE}?{query}")
    assert "secret" not in str(refused.value)


def test_libpqs_variables_fill_in_what_the_url_leaves_out(monkeypatch):
    monkeypatch.setenv("PGCHANNELBINDING", "require")
    assert DatabaseUrl.parse(BASE).binds_channel
    assert not DatabaseUrl.parse(f"{BASE}?channel_binding=disable").binds_channel


def test_options_keep_their_spaces_and_a_timeout_of_zero_is_none():
    url = DatabaseUrl.parse(f"{BASE}?options=-c%20a%3Db&connect_timeout=0")
    assert (url.dsn, url.connect_seconds) == (f"{BASE}?options=-c%20a%3Db", None)
