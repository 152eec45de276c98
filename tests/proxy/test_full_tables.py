"""What interception forgets when a table is full. The state file fills each, and shows the rest."""

import json
import os

import pytest

from support.interception import HOST, call, intercepting, shared_ca, trusting

REJECTED = {"tunnelled": "certificate_rejected"}


@pytest.fixture
def after_one_call(keepwarm, tls_origin, ca, tmp_path):
    """Starts with these records, makes a call to HOST, and gives the hosts that were forgotten."""
    def run(section, records, way):
        file = tmp_path / "state/state.jsonl"
        file.parent.mkdir()
        lines = [{"format": "keepwarm-state", "version": 1},
                 *({"section": section, **each} for each in records)]
        file.write_text("".join(json.dumps(each) + "\n" for each in lines))
        proxy = keepwarm({**intercepting(tls_origin), "state_dir": file.parent},
                         env={"SSL_CERT_FILE": ca.file} if way == "pooled" else {})
        assert call(proxy, trusting(ca, shared_ca())) == way
        proxy.stop()
        before = {each["host"] for each in records}
        after = {each["host"] for each in map(json.loads, file.read_text().splitlines())
                 if each.get("section") == section}
        assert after - before == {f"{HOST}:443"}
        return before - after
    return run


def app(user, name, learned):
    return {"user": str(user), "shape": 1, "host": f"{name}.test:443", **learned}


def test_an_app_that_is_served_is_forgotten_before_one_that_is_tunnelled(after_one_call):
    apps = [app(100000 + i, f"h{i}", REJECTED) for i in range(4095)]
    apps.insert(2000, app(7, "served", {"trusts": "some root"}))
    assert after_one_call("intercepted_apps", apps, "pooled") == {"served.test:443"}


def test_one_user_cannot_push_out_the_apps_of_another(after_one_call):
    apps = [app(7, "other", REJECTED), *(app(os.getuid(), f"h{i}", REJECTED) for i in range(4095))]
    lost = after_one_call("intercepted_apps", apps, "pooled")
    assert lost and "other.test:443" not in lost


def test_what_a_handshake_showed_is_forgotten_before_what_cost_a_call(after_one_call):
    upstreams = [{"host": f"h{i}.test:443", "rule": "a", "lasting": i != 500,
                  "tunnelled": "client_certificate"} for i in range(1024)]
    assert after_one_call("intercepted_upstreams", upstreams, "tunnelled") == {"h500.test:443"}
