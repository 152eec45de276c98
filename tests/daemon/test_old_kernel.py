"""Under support/old_kernel.c, which takes away what Linux 3.10 lacks."""

import json
import socket
import time

import pytest

from support import Gate, respond, run_cli, wait_until
from support.daemon import ROOT
from support.interception import call, intercepting, shared_ca, trusting
from support.preload import preload
from support.upgrades import adopt_orphans, upgrade  # noqa: F401
from support.users import NOBODY, WWW_DATA, as_user, needs_root
from support.waiting import PATIENCE

GIVING_UP = 0.25  # seconds that an app waits; far more than one that fires and forgets


@pytest.fixture(scope="module")
def old_kernel(tmp_path_factory):
    # glibc aborts if rseq() works for its first thread, before the shim is there, and then fails.
    return preload(tmp_path_factory.mktemp("old_kernel") / "shim.so",
                   (ROOT / "tests/support/old_kernel.c").read_text(),
                   GLIBC_TUNABLES="glibc.pthread.rseq=0")


def lines_with(proxy, words):
    return [line for line in proxy.log().splitlines() if words in line]


def test_pooling_interception_reload_and_upgrade_work(keepwarm, old_kernel, tls_origin, ca):
    config = intercepting(tls_origin, tls={"ca_file": ca.file})
    proxy, app = keepwarm(config, env=old_kernel), trusting(shared_ca())
    assert call(proxy, app) == "pooled"
    assert proxy.reload({**config, "defaults": {"max_per_route": 7}}).status == 200
    assert (call(proxy, app), tls_origin.opened) == ("pooled", 1)

    assert upgrade(proxy).wait(PATIENCE) == 0
    assert call(proxy, app) == "pooled"
    assert sum(app["requests"] for app in proxy.admin_json("/apps")["apps"]) == 3
    assert not lines_with(proxy, "warn")


@needs_root
def test_users_are_known_and_units_are_said_to_be_unknown(keepwarm, old_kernel, origin, tmp_path):
    log = tmp_path / "access"
    proxy = keepwarm({"defaults": {"users": "www-data"}, "log": {"access": log}}, env=old_kernel)
    for user, status in ((WWW_DATA, 200), (NOBODY, 403)):
        with as_user(user):
            client = proxy.connect()
        assert client.get(origin).status == status
    wait_until(lambda: log.read_text().count("\n") == 2)
    assert [json.loads(line)["unit"] for line in log.read_text().splitlines()] == [None, None]
    assert len(lines_with(proxy, "Linux 5.8")) == 1


@pytest.mark.parametrize("also_without", ["", "tcp_diag"])
def test_write_of_an_app_that_gave_up_is_dropped_and_fire_and_forget_is_sent(
        keepwarm, old_kernel, origin, also_without):
    gate = Gate()
    origin.script(gate.then(respond()))
    proxy = keepwarm({"defaults": {"max_per_route": 1}},
                     env={**old_kernel, "ALSO_WITHOUT": also_without})
    proxy.start_request("GET", origin.url)
    gate.wait_for()
    with proxy.paused():
        impatient = proxy.start_request("POST", origin.url, body=b"given up")
        time.sleep(GIVING_UP)
        impatient.close()
        hasty = proxy.connect()
        hasty.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, 1)
        hasty.send_request("POST", origin.url, body=b"forgotten").close()
    gate.open()
    wait_until(lambda: len(origin.requests) > 1)
    proxy.wait_for(abandoned=1, leased=0, pending=0)
    assert [request.text for request in origin.requests[1:]] == ["forgotten"]


def test_without_tcp_diag_users_admits_only_a_unix_socket_and_says_so(keepwarm, old_kernel, origin,
                                                                      tmp_path):
    proxy = keepwarm({"listen": ["127.0.0.1:${PORT}", f"unix:{tmp_path}/s"],
                      "defaults": {"users": [tmp_path.stat().st_uid]}},
                     env={**old_kernel, "ALSO_WITHOUT": "tcp_diag"})
    assert proxy.get(origin).status == 403
    assert proxy.connect(tmp_path / "s").get(origin).status == 200
    assert len(lines_with(proxy, "CONFIG_INET_TCP_DIAG")) == 1


def test_short_tcp_info_is_reported(keepwarm, old_kernel):
    proxy = keepwarm(env={**old_kernel, "ALSO_WITHOUT": "tcp_info"})
    assert len(lines_with(proxy, "TCP_INFO")) == 1


def test_capture_says_what_it_needs_and_the_proxy_still_serves(two_hosts, keepwarm, old_kernel,
                                                               origin):
    proxy = keepwarm({"capture": {"users": ["www-data"]}}, env=old_kernel)
    result = run_cli("capture", "-c", proxy.config_file, "--user", "root", env=old_kernel)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "Linux 5.12" in result.stderr
    assert proxy.get(origin).status == 200
