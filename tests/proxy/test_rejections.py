"""Interception never breaks an app for long: whom it does not suit is tunnelled."""

import json
import ssl
import subprocess

import pytest

from support import wait_until
from support.clock import Clock
from support.daemon import environment
from support.interception import LocalCa
from support.users import NOBODY, as_user, needs_root

HOST, OTHER_HOST = "api.example.test", "pay.example.test"
ROUTE = f"https://{HOST}:443"


@pytest.fixture(scope="module")
def local_ca(tmp_path_factory):
    return LocalCa(tmp_path_factory.mktemp("local_ca"), "*.example.test")


@pytest.fixture
def own_port(free_port):
    return free_port()


@pytest.fixture
def config(tls_origin, ca, local_ca, own_port):
    def make(tls=(), **settings):
        both = {"intercept": True, "connect_to": tls_origin.authority,
                "tls": {"ca_file": ca.file, **dict(tls)}}
        return {"ca": local_ca.section, "upstreams": [
            {"match": HOST, "listen": own_port, **both, **settings}, {"match": OTHER_HOST, **both}]}
    return make


@pytest.fixture(params=["connect", "own port"])
def shake_hands(request, own_port):
    def start(proxy, context, host=HOST):
        by_connect = request.param == "connect" or host != HOST
        client = proxy.connect(None if by_connect else own_port)
        assert not by_connect or client.tunnel(f"{host}:443").status == 200
        return client.start_tls(context, host)
    return start


@pytest.fixture
def reject(shake_hands, ca):
    """As an app that trusts only the upstream's CA, and is intercepted."""
    def send_alert(proxy, host=HOST):
        before = proxy.total()["rejected_certificates"]
        with pytest.raises(ssl.SSLCertVerificationError):
            shake_hands(proxy, ca.client_context(), host)
        proxy.wait_for(rejected_certificates=before + 1)
    return send_alert


def get(client):
    with client:
        return client.get("/", headers={"Host": HOST}).text


def test_client_that_offers_only_h2_is_tunnelled(keepwarm, config, shake_hands, tls_origin, ca):
    tls_origin.tls.set_alpn_protocols(["h2"])
    proxy, context = keepwarm(config()), ca.client_context()
    context.set_alpn_protocols(["h2"])
    assert shake_hands(proxy, context).sock.selected_alpn_protocol() == "h2"
    assert (proxy.route(ROUTE)["tunnels"], proxy.route(ROUTE)["rejected_certificates"]) == (1, 0)


def test_alert_leads_to_a_tunnel_and_a_finding(keepwarm, config, shake_hands, reject, ca):
    proxy = keepwarm(config())
    reject(proxy)
    assert [get(shake_hands(proxy, ca.client_context())) for _ in range(2)] == ["ok", "ok"]
    assert proxy.route(ROUTE)["tunnels"] == 2
    assert f"rejected the certificate for {HOST}" in proxy.log()
    findings = json.loads(proxy.cli("doctor", "--json").stdout)["findings"]
    assert "certificate_rejected" in [finding["code"] for finding in findings]
    reject(proxy, OTHER_HOST)


def test_served_app_is_tunnelled_after_three_closes_in_a_day(keepwarm, config, shake_hands, ca,
                                                             local_ca, tmp_path):
    def close_silently_and_call():
        shake_hands(proxy, context).close()
        wait_until(lambda: proxy.stats()["clients"] == 0)
        return get(shake_hands(proxy, context))

    clock = Clock(tmp_path)
    proxy, context = keepwarm(config(), env=clock.env), local_ca.client_context()
    context.verify_flags |= 0x200000  # X509_V_FLAG_NO_CHECK_TIME, as the daemon's clock runs ahead
    context.load_verify_locations(ca.file)
    assert get(shake_hands(proxy, context)) == "ok"
    for hours in 13, 13, 1, 0:
        assert proxy.total()["tunnels"] == 0
        assert close_silently_and_call() == "ok"
        clock.skip(hours * 3600)
    assert (proxy.total()["tunnels"], proxy.total()["rejected_certificates"]) == (1, 1)


def test_apps_that_give_up_on_a_stalled_daemon_have_rejected_nothing(keepwarm, config, own_port,
                                                                     local_ca):
    proxy, context = keepwarm(config()), local_ca.client_context()
    for _ in range(3):
        client = proxy.connect()
        assert client.tunnel(f"{HOST}:443").status == 200
        with proxy.paused():
            for each in client, proxy.connect(own_port):
                each.sock.settimeout(0.01)
                with pytest.raises(TimeoutError):
                    each.start_tls(context, HOST)
        wait_until(lambda: proxy.stats()["clients"] == 0)
    assert get(proxy.connect(own_port).start_tls(context, HOST)) == "ok"
    assert proxy.total()["rejected_certificates"] == 0 and "rejected" not in proxy.log()


def test_other_protocol_inside_tls_is_tunnelled_after_one_try(keepwarm, config, shake_hands, ca,
                                                              local_ca):
    proxy = keepwarm(config())
    shake_hands(proxy, local_ca.client_context()).send("*1\r\n$4\r\nPING\r\n")
    wait_until(lambda: "now tunnelled" in proxy.log())
    shake_hands(proxy, ca.client_context())
    assert (proxy.route(ROUTE)["tunnels"], proxy.route(ROUTE)["rejected_certificates"]) == (1, 0)


def wget(proxy, ca):
    code = subprocess.run(
        ["wget", "-q", "--tries=1", "-O-", f"--ca-certificate={ca.file}",
         f"https://{HOST}/"], env=environment({"https_proxy": proxy.url})).returncode
    wait_until(lambda: proxy.stats()["clients"] == 0)
    return code


def test_wget_works_from_its_second_call(keepwarm, config, ca):
    proxy = keepwarm(config())
    assert [wget(proxy, ca) for _ in range(3)] == [5, 0, 0]


def test_other_apps_of_the_user_are_still_pooled(keepwarm, config, shake_hands, ca, local_ca):
    proxy = keepwarm(config())
    assert [wget(proxy, ca) for _ in range(2)] == [5, 0]
    assert get(shake_hands(proxy, local_ca.client_context())) == "ok"


@needs_root
def test_other_users_are_still_pooled(keepwarm, config, reject, shake_hands, local_ca):
    proxy, context = keepwarm(config()), local_ca.client_context()
    reject(proxy)
    with as_user(NOBODY):
        assert get(shake_hands(proxy, context)) == "ok"
    assert proxy.route(ROUTE)["requests"] == 1


def test_a_reload_forgets_nothing(keepwarm, config, reject, shake_hands, ca):
    proxy = keepwarm(config())
    reject(proxy)
    assert proxy.reload(config(ttl="5m", name="renamed")).status == 200
    assert get(shake_hands(proxy, ca.client_context())) == "ok"


def test_rule_with_a_client_certificate_never_falls_back(keepwarm, config, reject, ca):
    cert_file, key_file = ca.issue("app.test")
    proxy = keepwarm(config(tls={"cert_file": cert_file, "key_file": key_file}))
    for _ in range(4):
        reject(proxy)
    assert proxy.total()["tunnels"] == 0


def test_tunnel_keeps_the_rules_parent(keepwarm, config, reject, shake_hands, ca, tls_origin):
    parent = keepwarm()
    proxy = keepwarm(config(parent=parent.url))
    reject(proxy)
    assert get(shake_hands(proxy, ca.client_context())) == "ok"
    assert parent.route(tls_origin)["tunnels"] == 2  # our own handshake, and the app's


@pytest.mark.parametrize("guard", [{"deny": True}, {"users": [61234]}])
def test_tunnel_keeps_the_rules_guards(keepwarm, config, own_port, ca, tls_origin, guard):
    proxy, context = keepwarm(config(**guard)), ca.client_context()
    context.set_alpn_protocols(["h2"])
    with pytest.raises(OSError):
        proxy.connect(own_port).start_tls(context, HOST)
    assert tls_origin.opened == 0 and proxy.total()["errors"]["http_request_denied"] == 1
