"""Capture beside the host's own firewall and routing."""

import pathlib
import signal
import socket
import subprocess

import pytest

from support import ROOT, run_cli, stays, wait_until
from support.capture import CAPTURED, FAR, FAR6, HOST, SECOND, get, ip, nft
from support.network import TwoHosts
from support.users import NOBODY

both_families = pytest.mark.parametrize("address", [FAR, FAR6])
NEIGHBOURS = "meta l4proto ipv6-icmp accept"

# What matters of the rules that each tool writes.
UFW = f"""table inet ufw {{
    chain input {{ type filter hook input priority 0; policy drop; iifname lo accept; {NEIGHBOURS}
        ct state related,established accept; ct state invalid drop; }}
    chain output {{ type filter hook output priority 0; policy drop; oifname lo accept; {NEIGHBOURS}
        ct state related,established accept; tcp dport {{ 80, 443 }} accept; }}
}}"""
FIREWALLD = f"""table inet firewalld {{
    chain prerouting {{ type filter hook prerouting priority 10; {NEIGHBOURS}
        meta nfproto ipv6 fib saddr . mark . iif oif missing drop; }}
    chain input {{ type filter hook input priority 10; ct state {{ established, related }} accept
        ct status dnat accept; ct state invalid drop; iifname lo accept; {NEIGHBOURS}
        reject with icmpx admin-prohibited; }}
    chain nat {{ type nat hook postrouting priority 110; oifname != lo masquerade; }}
}}"""
DOCKER = """table inet docker {
    chain output { type nat hook output priority -100
        ip daddr != 127.0.0.0/8 fib daddr type local tcp dport 80 dnat ip to 172.17.0.2; }
    chain postrouting { type nat hook postrouting priority 100
        ip saddr 198.51.100.0/24 oifname != docker0 masquerade random
        ip6 saddr 2001:db8::/64 oifname != docker0 masquerade random; }
}"""
CONNMARK = """table inet marks {
    chain output { type route hook output priority -150; meta mark set 0x4000; }
    chain postrouting { type filter hook postrouting priority -150; ct mark set meta mark
        meta mark != 0x4000 drop; }
    chain prerouting { type filter hook prerouting priority -150; meta mark set ct mark; }
}"""
WG_QUICK = f"""table ip wg {{ chain preraw {{ type filter hook prerouting priority -300
    iifname != this ip daddr {TwoHosts.THIS} fib saddr type != local drop; }}; }}"""


def filter_output(rules):
    nft(f"table inet host {{ chain output {{ type filter hook output priority 0; {rules}; }}; }}")


def set_strict_reverse_path():
    for name in ("all/rp_filter", "lo/rp_filter", "this/rp_filter", "all/src_valid_mark"):
        pathlib.Path("/proc/sys/net/ipv4/conf", name).write_text("1")


def bring_up_vpn():
    """As wg-quick does, but the tunnel is the test's own link."""
    for family, link_prefix in (("-4", 24), ("-6", 64)):
        ip(f"{family} route add default dev this table 51820",
           f"{family} rule add not fwmark 51820 table 51820",
           f"{family} rule add table main suppress_prefixlength {link_prefix}")


def routing():
    return ip("-4 rule", "-6 rule", "-4 route show table all",
              "-6 route show table 0 type local dev lo")


def calls_are_pooled(proxy, dial, address):
    before = proxy.total()["requests"]
    assert [get(dial(host=address)).text for _ in range(2)] == ["ok"] * 2
    return proxy.total()["requests"] == before + 2


@both_families
def test_host_that_the_firewall_keeps_an_app_from_stays_blocked(capturing, far_origin, dial,
                                                                address):
    origin, _ = far_origin(host=address), far_origin(host=SECOND)
    header = "ip6" if ":" in address else "ip"
    filter_output(f"meta skuid {CAPTURED} {header} daddr {address} reject with tcp reset")
    proxy = capturing()
    with pytest.raises(ConnectionRefusedError):
        dial(host=address)
    assert origin.opened == 0 and calls_are_pooled(proxy, dial, SECOND)


@pytest.mark.parametrize("rules", [UFW, FIREWALLD, DOCKER, CONNMARK],
                         ids=["ufw", "firewalld", "docker", "connmark"])
def test_calls_are_pooled_and_users_known_beside_other_rules(capturing, far_origin, dial, rules):
    origins = [far_origin(), far_origin(host=FAR6)]
    set_strict_reverse_path()
    nft(rules)
    proxy = capturing({"match": HOST, "users": [CAPTURED]})
    assert calls_are_pooled(proxy, dial, FAR) and calls_are_pooled(proxy, dial, FAR6)
    assert [origin.opened for origin in origins] == [1, 1]


@pytest.mark.parametrize("first", ["vpn", "capture"])
def test_vpn_that_routes_by_mark(capturing, far_origin, dial, is_captured, first):
    far_origin(), far_origin(host=FAR6)
    set_strict_reverse_path()
    if first == "vpn":
        bring_up_vpn()
    proxy = capturing()
    held = dial()
    if first == "capture":
        bring_up_vpn()
        direct = dial()
        wait_until(lambda: is_captured() and is_captured(host=FAR6))
        assert get(direct).text == "ok"
    assert get(held).text == "ok"
    assert calls_are_pooled(proxy, dial, FAR) and calls_are_pooled(proxy, dial, FAR6)
    tables = [line.split("lookup ")[1].split()[0] for line in ip("rule").splitlines()]
    assert tables == ["local", "27511", "main", "51820", "main", "default"]


def test_connection_that_is_routed_by_mark_or_user_goes_direct(capturing, far_origin, dial,
                                                               dial_with):
    far_origin()
    ip("route add default dev this table 7", "rule add fwmark 5/0xff table 7",
       f"rule add uidrange {NOBODY}-{NOBODY} table 7")
    proxy = capturing(capture={"users": "all"})

    def marked(mark):
        return dial_with(lambda sock: sock.setsockopt(socket.SOL_SOCKET, socket.SO_MARK, mark))

    assert get(marked(0x105)).text == get(dial(user=NOBODY)).text == "ok"
    assert proxy.total()["requests"] == 0
    assert get(marked(6)).text == "ok" and proxy.total()["requests"] == 1


@both_families
def test_socket_that_is_bound_to_a_device_goes_direct(capturing, far_origin, dial_with, address):
    far_origin(host=address)
    proxy = capturing()
    client = dial_with(lambda sock: sock.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE,
                                                    b"this"), host=address)
    assert get(client).text == "ok" and proxy.total()["requests"] == 0


def test_connection_from_another_hosts_address_is_left_alone(capturing, dial_with):
    def pose(sock):
        sock.setsockopt(socket.IPPROTO_IP, socket.IP_TRANSPARENT, 1)
        sock.bind(("198.51.100.77", 0))
        sock.setblocking(False)

    nft("table ip seen { chain out { type filter hook postrouting priority 0; "
        "oif this tcp dport 80 counter; }; }")
    capturing()
    with pytest.raises(BlockingIOError):
        dial_with(pose)
    assert "packets 0" not in nft("list", "table", "ip", "seen")


def test_connection_that_the_host_redirects_goes_where_it_says(capturing, far_origin, dial):
    origin = far_origin(host=SECOND)
    nft(f"table ip host {{ chain out {{ type nat hook output priority -100; "
        f"ip daddr {FAR} dnat to {SECOND}; }}; }}")
    proxy = capturing()
    assert get(dial()).text == "ok" and (origin.opened, proxy.total()["requests"]) == (1, 0)


def test_connection_that_was_open_before_capture_stays_direct(capturing, far_origin, dial):
    far_origin()
    client, proxy = dial(), capturing()
    assert get(client).text == "ok" and proxy.total()["requests"] == 0


def test_deleted_routing_is_put_back_and_leaks_nothing(capturing, far_origin, dial):
    origin, proxy = far_origin(), capturing()
    held = dial()
    assert get(held).text == "ok"
    ip("rule del table 27511", "route flush table 27511")
    assert get(held).text == "ok" and origin.opened == 1
    assert calls_are_pooled(proxy, dial, FAR)


@both_families
def test_local_server_gets_nothing_that_a_dead_daemon_misses(capturing, far_origin, make_origin,
                                                             dial, address):
    far, near = far_origin(host=address), make_origin(
        host="::" if ":" in address else "0.0.0.0", port=80)
    proxy = capturing()
    proxy.capture.process.send_signal(signal.SIGSTOP)
    proxy.stop(signal.SIGKILL)
    assert get(dial(host=address)).text == "ok" and (far.opened, near.opened) == (1, 0)


def test_firewall_that_drops_captured_packets_pauses_capture(capturing, far_origin, dial):
    far_origin()
    nft(WG_QUICK)
    proxy = capturing()
    assert get(dial()).text == "ok"
    proxy.capture.wait_for("accept all addresses on loopback")
    assert stays(lambda: "paused" in proxy.capture.status(), 1)
    nft("insert rule ip wg preraw iif lo accept")
    proxy.capture.wait_for("capturing")
    assert calls_are_pooled(proxy, dial, FAR)


def test_firewall_that_rejects_captured_packets_pauses_capture(capturing, far_origin, dial,
                                                               is_captured):
    far_origin()
    nft(f"table ip host {{ chain input {{ type filter hook input priority 0; "
        f"ip daddr {FAR} reject with tcp reset; }}; }}")
    proxy = capturing()
    assert not is_captured()
    proxy.capture.wait_for("accept all addresses on loopback")
    assert get(dial()).text == "ok"


@pytest.mark.parametrize("address, verdict", [(FAR, "reject with tcp reset"), (FAR6, "drop")])
def test_firewall_that_stops_only_the_daemon_pauses_capture(capturing, far_origin, dial, address,
                                                            verdict):
    far_origin(host=address)
    filter_output(f"oif != lo tcp dport 80 meta skuid 0 {verdict}")
    proxy = capturing(defaults={"connect_timeout": "300ms"})
    assert get(dial(host=address)).status in (502, 504)
    wait_until(lambda: "lets an app out, but not the daemon" in str(proxy.stats()["capture"]))
    assert "firewall" in proxy.cli("doctor").stdout
    assert get(dial(host=address)).text == "ok"
    nft("delete table inet host")
    proxy.capture.wait_for("capturing")
    assert calls_are_pooled(proxy, dial, address)


def test_other_failed_dials_do_not_pause_capture(capturing, dial):
    filter_output(f"ip daddr {SECOND} reject with tcp reset")
    proxy = capturing()
    assert get(dial()).status == proxy.get(f"http://{SECOND}/").status == 502
    assert stays(lambda: proxy.capture.status() == "capturing", 1)


def test_untracked_loopback_pauses_capture(keepwarm, config, start_capture, is_captured):
    nft("table inet raw { chain out { type filter hook output priority -300; oif lo notrack; }; }")
    start_capture(keepwarm(config())).wait_for("hides loopback from connection tracking")
    assert not is_captured()


def test_saved_ruleset_loads_as_the_docs_say(capturing, far_origin, dial, tmp_path):
    far_origin()
    nft(UFW)
    proxy, saved = capturing(), tmp_path / "nftables.conf"
    held = dial()
    command = next(line for line in (ROOT / "docs/capture.md").read_text().splitlines()
                   if line.startswith("nft list ruleset"))
    saved.write_text("flush ruleset\n" + subprocess.check_output(command, shell=True, text=True))
    nft("-f", saved)
    assert "inet ufw" in nft("list", "tables")
    assert get(held).text == "ok" and calls_are_pooled(proxy, dial, FAR)


def test_remove_leaves_nothing(capturing):
    nft(UFW)
    before = nft("list", "ruleset"), routing()
    proxy = capturing()
    assert "stop it first" in run_cli("capture", "--remove").stderr
    assert proxy.capture.stop() == 0 and (nft("list", "ruleset"), routing()) != before
    for _ in range(2):
        assert run_cli("capture", "--remove").returncode == 0
        assert (nft("list", "ruleset"), routing()) == before


def test_upgrade_from_the_rules_of_0_2(keepwarm, config, start_capture, far_origin, dial):
    far_origin(), far_origin(host=FAR6)
    proxy = keepwarm(config())
    nft(f"""table inet keepwarm_anchor {{
                chain output {{ type nat hook output priority -99; tcp dport < 0 redirect; }}; }}
            table inet old {{ chain output {{ type nat hook output priority -99
                meta skuid {CAPTURED} tcp dport 80 redirect to :3182; }}; }}""")
    held = [dial(), dial(host=FAR6)]
    assert [get(client).text for client in held] == ["ok"] * 2
    nft("delete table inet old")  # as the end of its process does
    start_capture(proxy).wait_for("capturing")
    assert "redirect" not in nft("list", "ruleset")
    assert [get(client).text for client in held] == ["ok"] * 2
    assert proxy.total()["requests"] == 4 and calls_are_pooled(proxy, dial, FAR)
