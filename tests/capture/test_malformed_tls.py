"""A captured app whose requests inside TLS are malformed, and whose upstream takes them."""

from support.capture import HOST

REQUEST = f"GET /?q=a b HTTP/1.1\r\nHost: {HOST}\r\n\r\n"


def test_it_is_tunnelled_after_one_refusal(capturing, far_origin, dial, ca, local_ca):
    far_origin(443)
    proxy = capturing({"match": HOST, "intercept": True})
    refused = dial(443).start_tls(local_ca.client_context(), HOST).send(REQUEST).response()
    assert (refused.status, proxy.total()["tunnels"]) == (400, 0)

    # The same hello, which now meets the upstream's own certificate.
    dial(443).start_tls(ca.client_context(), HOST)
    assert proxy.total()["tunnels"] == 1
