"""A reload that names users or groups, while the system is slow to look them up."""

import os
import signal

import pytest

from support import wait_until
from support.preload import preload

# Each lookup makes the file $ASKED, and then waits for the file $GATE.
SLOW_DIRECTORY = """
#include <dlfcn.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>
#define HOLD(function) void *function(const void *key) { \\
    close(creat(getenv("ASKED"), 0600)); \\
    while (access(getenv("GATE"), F_OK) != 0) usleep(2000); \\
    return ((void *(*)(const void *))dlsym(RTLD_NEXT, #function))(key); }
HOLD(getpwnam) HOLD(getgrnam) HOLD(getgrgid)
"""
ROOT_ONLY = {"upstreams": [{"match": "a.test", "users": ["root"]}]}


@pytest.fixture
def gate(tmp_path):
    return tmp_path / "gate"


@pytest.fixture
def proxy(keepwarm, gate, tmp_path):
    return keepwarm(env=preload(tmp_path / "slow.so", SLOW_DIRECTORY, GATE=gate,
                                ASKED=tmp_path / "asked"))


@pytest.fixture
def begin_reload(proxy, tmp_path):
    """Returns the client that awaits the answer, once the daemon has the request."""
    def begin(config):
        proxy.configure(config)
        client = proxy.connect(proxy.admin_port)
        client.send_request("POST", "/reload", {"Host": proxy.admin_address}, body=b"")
        wait_until((tmp_path / "asked").exists)
        proxy.stats()
        return client
    return begin


@pytest.mark.parametrize("config", [ROOT_ONLY, {"defaults": {"users": "root"}},
                                    {"socket_group": "root"}], ids=["rule", "defaults", "group"])
def test_requests_are_served_meanwhile(proxy, begin_reload, gate, origin, config):
    reloading = begin_reload({**config, "via": True})
    assert proxy.get(origin).status == 200 and not proxy.admin_json("/config")["via"]
    assert "a reload is under way" in proxy.cli("upgrade").stderr
    gate.touch()
    assert reloading.response().status == 200
    gate.unlink()
    assert proxy.admin_json("/config")["via"]


def test_later_reload_reads_the_file_again_and_answers_every_caller(proxy, begin_reload, gate):
    first, gone = begin_reload(ROOT_ONLY), begin_reload(ROOT_ONLY)
    gone.reset()
    last = begin_reload({"defaults": {"users": "no-such-user"}})
    gate.touch()
    for response in (first.response(), last.response()):
        assert response.status == 400 and 'there is no user "no-such-user"' in response.text


def test_sighup_meanwhile_is_not_lost(proxy, begin_reload, gate):
    reloading = begin_reload(ROOT_ONLY)
    proxy.configure({"socket_group": os.getgid(), "via": True})
    proxy.process.send_signal(signal.SIGHUP)
    gate.touch()
    assert reloading.response().status == 200
    wait_until(lambda: proxy.admin_json("/config")["via"])


def test_stop_does_not_wait_for_the_lookup(proxy, begin_reload):
    begin_reload(ROOT_ONLY)
    assert proxy.stop() == 0


def test_reload_that_waits_when_the_stop_comes_is_refused(proxy, begin_reload, peer):
    proxy.start_request("GET", f"http://{peer.authority}/")
    upstream = peer.accept()  # this keeps the daemon draining
    client = begin_reload(ROOT_ONLY)
    proxy.process.terminate()
    assert client.response().status == 503
    upstream.close()
    assert proxy.process.wait() == 0
