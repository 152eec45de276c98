"""A failure that an upload meets never looks like the end of the response."""

import contextlib
import pathlib
import subprocess

import pytest

from support import Gate, Truncated, in_background, sequence
from support.flow import MIB


def half_of_an_unframed_body(exchange):
    exchange.connection.send("HTTP/1.1 200 OK\r\n\r\nhalf")


def upload_without_end(client):
    with contextlib.suppress(OSError):
        while True:
            client.sock.sendall(bytes(MIB))


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_timeout_of_a_blocked_upload_cuts_the_response_short(two_hosts, make_origin, keepwarm, ca,
                                                             scheme):
    # This belongs to the test's own network, where TCP then gives up within two seconds.
    pathlib.Path("/proc/sys/net/ipv4/tcp_retries2").write_text("2")
    with two_hosts.on_other_host():
        origin = make_origin(host=two_hosts.OTHER,
                             tls=ca.server_context() if scheme == "https" else None)
    origin.script(sequence(half_of_an_unframed_body, Gate().hold))
    proxy = keepwarm({"upstreams": [{"match": "*", "connect_to": origin.authority,
                                     "tls": {"ca_file": ca.file}}]})
    client = proxy.start_request("POST", f"{scheme}://api.example.test/",
                                 headers={"Content-Length": 1 << 40})
    response = client.response_head()
    with two_hosts.on_other_host():
        subprocess.run(["ip", "address", "flush", "dev", "other"], check=True)
    in_background(upload_without_end, client)
    with pytest.raises(Truncated):
        client.read_body(response)
    assert response.body == b"half"
