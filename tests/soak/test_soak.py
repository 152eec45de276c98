"""A short chaos run. scripts/soak makes the long one."""

from soak.plan import ROUTES
from soak.run import Soak


def test_no_promise_is_broken_amid_chaos(tmp_path):
    soak = Soak(tmp_path, seed=1, requests=6000)
    soak.run()
    assert not soak.violations, "\n".join(soak.violations)
    assert soak.outcomes.total() >= 6000
    assert all(soak.outcomes[route.name, "ok"] for route in ROUTES)
    assert {"cut off", "client left", "connection_terminated"} <= {o for _, o in soak.outcomes}
    assert sum(row["retries"] for row in soak.stats["routes"]) > 0
    assert soak.outcomes["pay", "paid"] and soak.outcomes["pay", "gave up during a pause"]
    assert soak.outcomes["pay-mirror", "paid"]
    assert soak.outcomes["pay-mirror", "gave up during a pause"]
    assert soak.outcomes["pay", "gave up during packet loss"] > 0 or not soak.loses_packets
    assert soak.outcomes["unread", "refused unread"] and soak.outcomes["unread", "ok"]
    assert soak.outcomes["twice", "answered twice"] > 0 or not soak.loses_packets
