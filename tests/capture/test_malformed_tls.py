"""A captured app whose requests inside TLS are malformed, and whose upstream takes them."""

import pytest

from support import wait_until
from support.capture import HOST

REQUEST = f"GET /?q=a b HTTP/1.1\r\nHost: {HOST}\r\n\r\n"


@pytest.mark.parametrize("opening, reason", [(REQUEST, "malformed_request"),
                                             ("*1\r\n$4\r\nPING\r\n", "other_protocol")])
def test_it_is_tunnelled_after_one_refusal(capturing, far_origin, dial, ca, local_ca, opening,
                                           reason):
    far_origin(443)
    proxy = capturing({"match": HOST, "intercept": True})
    refused = dial(443).start_tls(local_ca.client_context(), HOST).send(opening).response()
    assert (refused.status, proxy.total()["tunnels"]) == (400, 0)

    # The same hello, which now meets the upstream's own certificate.
    dial(443).start_tls(ca.client_context(), HOST).close()
    assert proxy.total()["tunnels"] == 1

    def reasons():
        return [app["not_pooled"] for app in proxy.admin_json("/apps")["apps"] if app["tunnels"]]

    wait_until(reasons)
    assert reasons() == [reason]
