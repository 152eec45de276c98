"""An app that does not trust the CA loses one call, ever. One that does stays pooled."""

import base64
import hashlib
import json
import subprocess

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import serialization

from support import in_background, stays, wait_until
from support.daemon import environment
from support.interception import (HOST, LocalCa, call, connected, hello_of, intercepting,
                                  shared_ca, signer_of, trusting)
from support.upgrades import adopt_orphans, upgrade  # noqa: F401

URL = f"https://{HOST}/"
NODE = """
const [port, host, ca] = process.argv.slice(1);
require('http').request({port, host: '127.0.0.1', method: 'CONNECT', path: host + ':443'})
  .on('connect', (_, socket) => require('https').get(
    {host, socket, agent: false, ca: require('fs').readFileSync(ca)}, reply => reply.resume()))
  .end();
"""


@pytest.fixture
def start(keepwarm, ca, tls_origin):
    def make(local_ca=None, top=(), **settings):
        return keepwarm({**intercepting(tls_origin, local_ca, **settings), **dict(top)},
                        env={"SSL_CERT_FILE": ca.file})
    return make


def curl(proxy, *options):
    return subprocess.Popen(["curl", "-sfo", "/dev/null", "-x", proxy.url, *options, URL],
                            env=environment())


def settle(proxy):
    wait_until(lambda: proxy.stats()["clients"] == 0)


def findings(proxy):
    return {each["code"]: each for each in proxy.admin_json("/doctor")["findings"]}


def test_page_that_pins_a_key_beside_a_healthy_one_fails_three_times(start, ca, tmp_path):
    def succeeds(*options):
        code = curl(proxy, "--cacert", both, *options).wait()
        settle(proxy)
        return code == 0

    with open(ca.issue()[0], "rb") as file:
        key = x509.load_pem_x509_certificate(file.read()).public_key().public_bytes(
            serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo)
    pin = "sha256//" + base64.b64encode(hashlib.sha256(key).digest()).decode()
    both = tmp_path / "both.pem"
    both.write_text("".join(open(each.file).read() for each in (ca, shared_ca())))
    proxy = start()
    assert [(succeeds(), succeeds("--pinnedpubkey", pin)) for _ in range(5)] == (
        [(True, False)] * 3 + [(True, True)] * 2)
    assert "certificate_rejected" in findings(proxy)


def test_node_with_its_own_roots_loses_one_call(start, ca):
    proxy = start()
    assert [subprocess.run(["node", "-e", NODE, str(proxy.port), HOST, ca.file], env=environment(),
                           stderr=subprocess.DEVNULL).returncode for _ in range(3)] == [1, 0, 0]


def test_twenty_curls_with_their_own_ca_file_lose_one_call(start, ca):
    proxy = start()
    running = [curl(proxy, "--cacert", ca.file) for _ in range(20)]
    assert sorted(each.wait() for each in running) == [0] * 19 + [60]


def test_it_is_remembered_through_an_upgrade_a_new_host_and_a_crash(start, ca, tls_origin,
                                                                    tmp_path):
    def make_ca(host):
        return LocalCa(tmp_path / "ca", host, root=tmp_path / "root")

    local_ca, kept, app = make_ca(HOST), {"state_dir": tmp_path / "state"}, trusting(ca)
    proxy = start(local_ca, top=kept)
    assert call(proxy, app) == "failed"
    wait_until(lambda: "certificate_rejected" in "".join(
        each.read_text() for each in tmp_path.glob("state/state.jsonl")))
    proxy.stop(9)
    proxy = start(local_ca, top=kept)
    assert call(proxy, app) == "tunnelled"
    assert proxy.reload(intercepting(tls_origin, make_ca("new.example.test"))).status == 200
    assert call(proxy, app) == "tunnelled"
    upgrade(proxy)
    assert call(proxy, app) == "tunnelled"


def test_healthy_app_that_is_killed_with_eight_handshakes_stays_pooled(start, ca):
    proxy, app = start(), trusting(ca, shared_ca())
    for _ in "before its first call", "after it":
        clients = [connected(proxy).send(hello_of(app)) for _ in range(8)]
        wait_until(lambda: any(client.has_input() for client in clients))
        with proxy.paused():
            for client in clients:
                client.close()
        settle(proxy)
        assert call(proxy, app) == "pooled"
    for client in [connected(proxy).start_tls(app, HOST) for _ in range(8)]:
        client.close()
    settle(proxy)
    assert call(proxy, app) == "pooled"


def test_others_wait_for_the_first_connection_but_not_for_ever(start, ca):
    proxy, app = start(), trusting(ca, shared_ca())
    stalled = connected(proxy).send(hello_of(app))
    wait_until(stalled.has_input)
    second = in_background(call, proxy, app)
    assert stays(lambda: not second.done())
    assert second.result() == "tunnelled"
    stalled.reset()
    wait_until(lambda: call(proxy, app) == "pooled")


def test_app_may_open_connections_before_it_uses_any(start, ca):
    proxy, app = start(), trusting(ca, shared_ca())
    assert [signer_of(connected(proxy).start_tls(app, HOST)) for _ in range(3)] == ["pooled"] * 3


def test_under_a_new_root_a_served_app_is_on_trial_again(start, ca, tls_origin, tmp_path):
    proxy, app = start(), trusting(ca, shared_ca())
    assert call(proxy, app) == "pooled"
    assert proxy.reload(intercepting(tls_origin, LocalCa(tmp_path, HOST))).status == 200
    calls = [in_background(call, proxy, app) for _ in range(5)]
    assert sorted(each.result() for each in calls) == ["failed"] + ["tunnelled"] * 4


def test_always_never_tunnels_an_app_that_it_could_serve(start, ca):
    proxy = start(intercept="always")
    assert [call(proxy, trusting(ca)) for _ in range(3)] == ["failed"] * 3
    assert call(proxy, trusting(shared_ca())) == "pooled"
    proxy.wait_for(rejected_certificates=3)
    shown = json.loads(proxy.admin("/config").text)["upstreams"][0]
    assert shown["intercept"] == "always"


def test_retry_has_the_app_tried_again(start, ca):
    proxy, app = start(), trusting(ca)
    assert [call(proxy, app) for _ in range(2)] == ["failed", "tunnelled"]
    app.load_verify_locations(shared_ca().file)
    for other in "other.example.test", f"{HOST}:8443":
        assert "No reason" in proxy.cli("apps", "--retry", other).stdout
    assert proxy.cli("apps", "--retry", "a b").returncode == 2
    assert proxy.admin("/apps/retry", "POST").status == 400
    target = f"/apps/retry?route={URL}"
    assert proxy.admin(target).status == 405
    assert proxy.admin(target, "POST", {"Origin": "http://a.test"}).status == 403
    assert call(proxy, app) == "tunnelled"
    assert "intercepted again" in proxy.cli("apps", "--retry", HOST).stdout
    assert call(proxy, app) == "pooled"
