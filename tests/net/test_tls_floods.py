"""A TLS peer that sends messages without end, and no data, does not hold up the loop."""

import contextlib
import ssl

from support import in_background

HELLO_REQUESTS = b"\x16\x03\x03\x40\x00" + bytes(0x4000)


def test_handshake_that_never_ends_times_out(keepwarm, peer):
    def flood():
        with contextlib.suppress(OSError):
            while True:
                wire.send(HELLO_REQUESTS * 64)

    proxy = keepwarm({"defaults": {"connect_timeout": "500ms"}})
    client = proxy.start_request("GET", f"https://{peer.authority}/")
    wire = peer.accept()
    flooding = in_background(flood)
    assert client.response().status == 504
    flooding.result()


def test_other_requests_get_in_between_session_tickets(keepwarm, peer, ca, tmp_path):
    log = tmp_path / "access.log"
    proxy = keepwarm({"log": {"access": log}, "defaults": {"tls": {"ca_file": ca.file}},
                      "upstreams": [{"match": "denied.test", "deny": True}]})
    other = proxy.connect()
    client = proxy.start_request("GET", f"https://{peer.authority}/")
    context, incoming, outgoing = ca.server_context(), ssl.MemoryBIO(), ssl.MemoryBIO()
    context.num_tickets = 400
    wire, tls = peer.accept(), context.wrap_bio(incoming, outgoing, server_side=True)
    while not tls.version():
        wire.send(outgoing.read())
        incoming.write(wire.read_some())
        with contextlib.suppress(ssl.SSLWantReadError):
            tls.do_handshake()
    proxy.wait_for(leased=1)
    tls.write(b"HTTP/1.1 204 No Content\r\n\r\n")
    with proxy.paused():
        wire.send(outgoing.read())
        other.send_request("GET", "http://denied.test/")
    assert (other.response().status, client.response().status) == (403, 204)
    proxy.stop()
    assert "denied.test" in log.read_text().splitlines()[0]
