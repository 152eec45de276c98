"""A write whose app gives up while a busy host keeps the daemon from running."""

import time

import pytest

from support import mirrored
from support.client import Client
from support.http2_client import offering
from support.preemption import Preemption

pytestmark = mirrored


@pytest.mark.parametrize("how", ["close", "reset"])
@pytest.mark.parametrize("version", ["1.1", "2"])
def test_write_is_dropped_though_no_signal_told_of_the_stall(origin, keepwarm, tmp_path, version,
                                                             how):
    """The write needs a new connection, so it is not sent in the turn that reads it."""
    preemption = Preemption(tmp_path)
    proxy = keepwarm({"defaults": {"max_requests": 1}}, env=preemption.env)
    app = proxy.connect() if version == "2" else Client(proxy.port)
    if version == "1.1":
        app.tunnel(origin.authority)
        app.start_tls(offering("http/1.1"), "127.0.0.1")
    host = {"Host": origin.authority}
    assert app.get(origin, headers=host).status == 200
    time.sleep(0.05)  # so that the daemon sleeps when the write comes
    with preemption.holding():
        app.send_request("DELETE", "/", host)
        app.give_up(how)
    proxy.wait_for(abandoned=1)
    assert [request.method for request in origin.requests] == ["GET"]
