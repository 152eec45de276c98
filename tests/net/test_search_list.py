"""The search list and the hosts file lead a name where they would lead it for the app."""

import contextlib
import os
import subprocess

import pytest

from support import respond, wait_until
from support.dns import AAAA, REFUSED, SERVFAIL, A, DnsStub

SEARCH = {"LOCALDOMAIN": "corp.test other.test", "RES_OPTIONS": "ndots:5"}
NAME = "api.shop.test"


@pytest.fixture
def port(make_origin, free_port):
    """Where 127.0.0.2 and 127.0.0.3 each answer with their last digit."""
    port = free_port()
    for last in "23":
        make_origin(host=f"127.0.0.{last}", port=port).default = respond(body=last.encode())
    return port


@pytest.fixture
def with_files(keepwarm, tmp_path):
    """with_files(hosts="...") starts a daemon that sees these in place of the files of /etc."""
    if os.geteuid() != 0:
        pytest.skip("private mounts need root")

    def start(**files):
        for name, text in files.items():
            (tmp_path / name).write_text(text)
        mounts = "".join(f"mount --bind {tmp_path / name} /etc/{name} && " for name in files)
        return keepwarm({"defaults": {"ttl": 0}},
                        prefix=["unshare", "--mount", "sh", "-c", mounts + 'exec "$@"', "sh"])
    return start


def test_trailing_dot_skips_the_search_list_and_keeps_its_rule(keepwarm, dns, port):
    dns.set(NAME, "127.0.0.2")
    dns.set(f"{NAME}.corp.test", "127.0.0.3")
    proxy = keepwarm({"upstreams": [{"match": NAME, "name": "shop"}]}, env=SEARCH)
    assert [proxy.get(f"http://{host}:{port}/").text
            for host in (NAME + ".", NAME, NAME + ".", NAME)] == ["2", "3", "2", "3"]
    for host in (NAME, NAME + "."):
        assert proxy.route(f"http://{host}:{port}", "shop")["reused"] == 1

    tunnel = proxy.connect()
    assert tunnel.tunnel(f"{NAME}.:{port}").status == 200
    assert tunnel.get("/", headers={"Host": NAME}).text == "2"


def test_trailing_dot_shares_the_route_where_it_changes_nothing(keepwarm, dns, port):
    dns.set(NAME, "127.0.0.2")
    proxy = keepwarm(env={"LOCALDOMAIN": ""})
    assert [proxy.get(f"http://{host}:{port}/").text for host in (NAME + ".", NAME)] == ["2", "2"]
    assert proxy.route(f"http://{NAME}:{port}")["reused"] == 1


def test_trailing_dot_counts_in_connect_to_and_reaches_a_parent(keepwarm, dns, port, origin):
    dns.set(NAME, "127.0.0.2")
    dns.set(f"{NAME}.corp.test", "127.0.0.3")
    proxy = keepwarm({"upstreams": [{"match": "a.test.", "connect_to": f"{NAME}.:{port}"},
                                    {"match": NAME, "parent": origin.authority}]}, env=SEARCH)
    assert proxy.get("http://a.test/").text == "2"
    assert proxy.get(f"http://{NAME}./").status == 200
    assert origin.requests[0].target == f"http://{NAME}./"


def test_names_are_tried_in_the_order_that_ndots_gives(keepwarm, dns):
    proxy = keepwarm(env={**SEARCH, "RES_OPTIONS": "ndots:2"})
    assert {proxy.get(f"http://{host}/").error for host in ("a.b", "a.b.c")} == {"dns_error"}
    assert [name for name, kind in dns.queries if kind == A] == [
        "a.b.corp.test", "a.b.other.test", "a.b", "a.b.c", "a.b.c.corp.test", "a.b.c.other.test"]


def test_both_families_come_from_one_name_of_the_list(keepwarm, dns, port):
    dns.set("db.corp.test", "::1")
    dns.set("db.other.test", "127.0.0.3")
    assert keepwarm(env=SEARCH).get(f"http://db:{port}/").status == 502


def test_search_goes_on_though_aaaa_is_never_answered(keepwarm, dns, port):
    dns.set("db.other.test", "127.0.0.3")
    dns.ignored = [AAAA]
    proxy = keepwarm({"defaults": {"connect_timeout": "5s"}}, env=SEARCH)
    assert proxy.get(f"http://db:{port}/").text == "3"


def break_domain(dns, suffix, fault):
    if fault == "silent":
        dns.dead = suffix
    else:
        dns.broken[suffix] = fault


@pytest.mark.parametrize("ndots, suffix, fault, expected", [
    (5, "corp.test", SERVFAIL, "3"), (5, "corp.test", REFUSED, "2"),
    (5, "corp.test", "silent", "2"), (1, NAME, SERVFAIL, "3"), (1, NAME, REFUSED, "3"),
    (1, NAME, "silent", "3")])
def test_search_passes_a_failure_as_glibc_does(two_hosts, keepwarm, port, tmp_path, cleanup, ndots,
                                               suffix, fault, expected):
    dns = cleanup.enter_context(contextlib.closing(DnsStub(port=53)))
    dns.set(NAME, "127.0.0.2")
    dns.set(f"{NAME}.other.test", "127.0.0.3")
    break_domain(dns, suffix, fault)
    conf = tmp_path / "resolv.conf"
    conf.write_text("nameserver 127.0.0.1\nsearch corp.test other.test\n"
                    f"options ndots:{ndots} timeout:1 attempts:1\n")
    private = ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" /etc/resolv.conf && exec "$@"',
               conf]
    with subprocess.Popen([*private, "getent", "-s", "dns", "ahosts", NAME], text=True,
                          stdout=subprocess.PIPE) as glibc:
        proxy = keepwarm({"dns": {"servers": [dns.address]}, "defaults": {"connect_timeout": "5s"}},
                         prefix=private)
        assert proxy.get(f"http://{NAME}:{port}/").text == expected
        assert glibc.stdout.read().split()[0] == f"127.0.0.{expected}"


@pytest.mark.parametrize("fault, error, cause", [(SERVFAIL, "dns_error", "general failure"),
                                                 (REFUSED, "dns_error", "refused"),
                                                 ("silent", "dns_timeout", "no DNS server")])
def test_error_names_the_domain_that_failed(keepwarm, dns, fault, error, cause):
    break_domain(dns, "corp.test", fault)
    response = keepwarm(env={**SEARCH, "RES_OPTIONS": "timeout:1 attempts:1"}).get("http://db/")
    assert response.error == error
    assert "search domain corp.test" in response.text and cause in response.text


def test_second_server_is_asked_before_the_next_domain(keepwarm, dns, port, cleanup):
    second = cleanup.enter_context(contextlib.closing(DnsStub()))
    dns.broken["corp.test"] = SERVFAIL
    dns.set("db.other.test", "127.0.0.3")
    second.set("db.corp.test", "127.0.0.2")
    proxy = keepwarm({"dns": {"servers": [dns.address, second.address]}}, env=SEARCH)
    assert proxy.get(f"http://db:{port}/").text == "2"


def test_resolv_conf_gives_the_search_list(with_files, dns, port):
    dns.set("db.x.corp.test", "127.0.0.2")
    dns.set("db.x", "127.0.0.3")
    proxy = with_files(**{"resolv.conf": "domain old.test\r\nsearch\tCorp.Test. # ours\r\n"
                                         "options rotate ndots:2"})
    assert proxy.get(f"http://db.x:{port}/").text == "2"


def test_lines_of_the_hosts_file_that_share_an_alias_stay_apart(with_files, dns, port, tmp_path):
    proxy = with_files(hosts="127.0.0.2 db1 db # first\n127.0.0.3\tDB2 db\r\n#127.0.0.3 db1\n")

    def reached(host):
        return {proxy.get(f"http://{host}:{port}/").text for _ in range(4)}

    assert [reached(host) for host in ("db1", "db2", "db1.")] == [{"2"}, {"3"}, {"2"}]
    assert reached("db") == {"2", "3"} and dns.queries == []
    (tmp_path / "hosts").write_text("127.0.0.3 db1\n")
    wait_until(lambda: reached("db1") == {"3"})


def test_nsswitch_can_put_dns_before_the_hosts_file(with_files, dns, port):
    dns.set("both.test", "127.0.0.3")
    proxy = with_files(**{"hosts": "127.0.0.2 both.test listed.test\n",
                          "nsswitch.conf": "hosts: dns files\n"})
    assert [proxy.get(f"http://{host}.test:{port}/").text
            for host in ("both", "listed")] == ["3", "2"]
