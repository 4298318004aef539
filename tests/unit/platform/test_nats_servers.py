"""`RELAY_NATS_URL`."""

import pytest

from relay_platform.bus.servers import NatsServers
from relay_proto.errors import InvalidSettings

ME = {"user": "me", "password": "p@s,s"}


@pytest.mark.parametrize(
    ("url", "addresses", "login"),
    [
        ("a:1", ["nats://a:1"], {}),
        ("nats://t%2Fken@[::1]:1", ["nats://[::1]:1"], {"token": "t/ken"}),
        ("nats://me:p@s,s@a:1", ["nats://a:1"], ME),
        ("nats://me:p%40s%2Cs@a:1,b:2", ["nats://a:1", "nats://b:2"], ME),
        ("nats://a, nats://me:p@s,s@b", ["nats://a", "nats://b"], ME),
    ],
)
def test_the_credentials_are_taken_out_for_every_server(url, addresses, login):
    assert NatsServers.of(url) == NatsServers(addresses, login, tls=None)


def test_one_tls_url_insists_on_tls_for_all():
    assert NatsServers.of("nats://a,tls://b").tls.check_hostname


@pytest.mark.parametrize(
    "url",
    [
        "",
        "http://me:secret@a",
        "nats://me:secret@a,",
        "nats://me:secret@a:port",
        "nats://me:secret/x@a",
        "nats://me:secret@a,nats://you:secret@b",
    ],
)
def test_a_url_that_cannot_be_read_is_named_and_not_quoted(url):
    with pytest.raises(InvalidSettings, match="RELAY_NATS_URL") as refused:
        NatsServers.of(url)
    assert "secret" not in str(refused.value)


def test_a_missing_ca_file_is_named(tmp_path):
    with pytest.raises(InvalidSettings, match=r"RELAY_NATS_CA_FILE\): No such file"):
        NatsServers.of("tls://a", tmp_path / "absent.pem")
