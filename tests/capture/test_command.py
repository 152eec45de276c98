"""`keepwarm capture`: whom it captures, and what it refuses."""

import pathlib
import re
import select
import signal
import socket

import pytest

from support import wait_until
from support.capture import CAPTURE_PORT, CAPTURED, FAR, SECOND, get, nft
from support.network import TwoHosts
from support.preload import preload
from support.users import NAMELESS, NOBODY

# Misspells the word $WORD in what goes to the kernel, which then answers as one without it would.
KERNEL_WITHOUT = """
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
ssize_t sendmsg(int fd, const struct msghdr *message, int flags) {
    const char *word = getenv("WORD");
    for (const struct iovec *part = message->msg_iov;
         part < message->msg_iov + message->msg_iovlen; part++)
        for (char *at; (at = memmem(part->iov_base, part->iov_len, word, strlen(word) + 1));)
            *at = 'x';
    return ((__typeof__(&sendmsg))dlsym(RTLD_NEXT, "sendmsg"))(fd, message, flags);
}
"""


def test_only_the_named_users_groups_and_ports(capturing, is_captured):
    capturing(capture={"users": ["www-data"], "groups": [NAMELESS], "ports": [443, "8000-8010"]})
    assert is_captured() and is_captured(8005) and is_captured(user=NOBODY, group=NAMELESS)
    assert not any([is_captured(80), is_captured(user=NOBODY), is_captured(user=NAMELESS, group=1),
                    is_captured(user=0, group=NAMELESS)])


def test_all_is_everybody_but_the_daemon(capturing, is_captured, far_origin, dial):
    capturing(capture={"users": "all"})
    assert is_captured(user=NOBODY) and not is_captured(user=0)
    origin = far_origin()
    assert get(dial()).text == "ok" and origin.opened == 1


def test_own_local_and_excepted_addresses_are_left_alone(capturing, is_captured):
    capturing(capture={"except": [SECOND, "2001:db8::/32"]})
    assert is_captured(host=FAR)
    for host in (SECOND, "2001:db8::2", "127.0.0.1", "::1", TwoHosts.THIS, "169.254.7.2"):
        assert not is_captured(host=host), host


def test_sighup_rereads_the_file_or_changes_nothing(capturing, config, is_captured):
    proxy = capturing()
    for settings in ({"ports": ["eighty"]}, {"users": ["root"]}):
        proxy.configure(config(capture=settings))
        assert not proxy.capture.reload() and is_captured()
    proxy.configure(config(capture={"users": [NOBODY]}))
    assert proxy.capture.reload()
    assert is_captured(user=NOBODY) and not is_captured(user=CAPTURED)


def test_it_follows_the_reloads_that_the_daemon_accepts(capturing, config, is_captured):
    proxy = capturing()
    assert proxy.reload(config({"ttl": "soon"}, capture={"users": [NOBODY]})).status != 200
    assert is_captured() and not is_captured(user=NOBODY)

    assert proxy.reload(config(capture={"users": [NOBODY]})).status == 200
    wait_until(lambda: is_captured(user=NOBODY) and not is_captured())
    assert proxy.reload(config(capture={"port": 3199})).status == 200
    wait_until(is_captured)
    assert proxy.reload(config(capture={"users": []})).status == 200
    proxy.capture.wait_for("nobody to capture")
    assert proxy.reload(config()).status == 200
    wait_until(is_captured)


def test_it_reads_nothing_but_its_own_section(keepwarm, config, start_capture):
    proxy = keepwarm(config())
    proxy.configure(config({"match": "a.test", "parent": "${UNSET}", "tls": {"ca_file": "gone"}}))
    start_capture(proxy).wait_for("capturing")


def test_it_may_start_before_the_daemon(keepwarm, config, start_capture, is_captured):
    proxy = keepwarm()
    proxy.configure(config())
    start_capture(proxy).wait_for("no daemon")
    assert not is_captured()
    assert proxy.reload(config()).status == 200
    wait_until(is_captured)


def test_other_tables_are_untouched(capturing):
    nft("add table inet mine; add chain inet mine out { type filter hook output priority 0; }")
    before = nft("list", "table", "inet", "mine")
    assert capturing().capture.stop() == 0
    assert nft("list", "table", "inet", "mine") == before
    assert nft("list", "tables").split()[2::3] == ["mine", "keepwarm_anchor"]


def test_daemon_does_not_load_the_library(capturing):
    proxy = capturing()
    maps = [pathlib.Path(f"/proc/{each.process.pid}/maps").read_text()
            for each in (proxy, proxy.capture)]
    assert ["libnftables" in text for text in maps] == [False, True]


@pytest.mark.parametrize("args", [("--user", "root"), ()], ids=["named", "first-seen"])
def test_daemons_own_user_is_refused(keepwarm, config, start_capture, args):
    proxy = keepwarm(config(capture={"users": ["root"]}))
    assert "root, the daemon's own user" in start_capture(proxy, args).refusal()


def test_missing_privilege_is_named(keepwarm, config, start_capture):
    prefix = ["setpriv", "--bounding-set=-net_admin"]
    assert "needs CAP_NET_ADMIN" in start_capture(keepwarm(config()), prefix=prefix).refusal()


@pytest.mark.parametrize("word, feature", [("nat", "CONFIG_NFT_NAT"),
                                           ("tproxy", "CONFIG_NFT_TPROXY"),
                                           ("fib", "CONFIG_NFT_FIB_INET")])
def test_missing_kernel_feature_is_named(keepwarm, config, start_capture, tmp_path, word, feature):
    variables = preload(tmp_path / "without.so", KERNEL_WITHOUT, WORD=word)
    prefix = ["env", *map("=".join, variables.items())]
    assert feature in start_capture(keepwarm(config()), prefix=prefix).refusal()
    assert "table inet keepwarm\n" not in nft("list", "tables")


def test_lists_may_overlap_and_be_as_long_as_allowed(capturing, is_captured):
    capturing(capture={"users": [CAPTURED, CAPTURED, *range(70000, 70254)],
                       "ports": [443, "1-1000", *range(2000, 2508, 2)],
                       "except": ["10.0.0.0/8", "10.1.2.3/16", "::ffff:10.0.0.1", "::/0"]})
    assert is_captured() and is_captured(2506, user=70253) and not is_captured(2505)


def test_file_that_names_nobody_is_refused(keepwarm, start_capture):
    assert "set capture.users" in start_capture(keepwarm()).refusal()


def test_second_capture_is_refused(capturing, start_capture, is_captured):
    assert "another keepwarm capture" in start_capture(capturing()).refusal()
    assert is_captured()


def test_host_without_ipv6(capturing, is_captured):
    pathlib.Path("/proc/sys/net/ipv6/conf/lo/disable_ipv6").write_text("1")
    capturing()
    assert is_captured()


def test_state_is_visible(keepwarm, config, start_capture):
    def shown():
        metric = re.findall(r"^keepwarm_capture_active (\d)", proxy.admin("/metrics").text, re.M)
        return proxy.stats()["capture"], metric, "capture_paused" in proxy.admin("/doctor").text

    def is_paused():
        state, *rest = shown()
        return rest == [["0"], True] and not state["active"] and "start" in state["reason"]

    proxy = keepwarm()
    assert shown() == (None, [], False)
    assert proxy.reload(config()).status == 200 and is_paused()
    capture = start_capture(proxy)
    for end in (signal.SIGSTOP, signal.SIGKILL):
        capture.process.send_signal(signal.SIGCONT)
        wait_until(lambda: shown() == ({"active": True, "reason": None}, ["1"], False))
        capture.process.send_signal(end)
        wait_until(is_paused)
    capture.process.wait()


def test_user_without_privilege_gets_no_listener_and_no_beat(keepwarm, config, dial, cleanup):
    proxy = keepwarm(config())
    with proxy.paused():
        pretender = dial(CAPTURE_PORT, "127.0.0.1", NOBODY, source="127.0.31.82")
        inbox = cleanup.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
        inbox.bind(f"\0keepwarm-capture-{pretender.sock.getsockname()[1]}")
        inbox.listen()
    assert pretender.read_some() == b"" and not select.select([inbox], [], [], 0)[0]
    assert not proxy.stats()["capture"]["active"]
