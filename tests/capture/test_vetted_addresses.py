"""What the server at one captured app's address shows is not held against other apps' calls."""

import ssl

from support.capture import FAR, HOST, SECOND, get
from support.interception import call, signer_of, trusting


def test_request_for_a_certificate_stays_with_its_address(capturing, far_origin, dial, ca,
                                                          local_ca):
    far_origin(443, FAR)
    asking = far_origin(443, SECOND, tls=ca.server_context(require_client_cert=True))
    asking.tls.verify_mode = ssl.CERT_OPTIONAL
    proxy, app = capturing({"match": HOST, "intercept": True, "ttl": 0}), trusting(ca, local_ca)
    assert call(proxy, app) == "pooled"
    other = dial(443, SECOND).start_tls(app, HOST)
    assert signer_of(other) == "tunnelled" and get(other).status == 200
    assert [call(proxy, app) for _ in range(2)] == ["pooled"] * 2
    assert proxy.stats()["total"]["tls_resumed"] > 0
