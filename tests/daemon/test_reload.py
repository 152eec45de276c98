"""A reload is all or nothing, and disturbs only what it changes."""

import os
import shutil
import signal
import stat

import pytest

from support import Gate, both_protocols, echo, respond, run_cli, stays, wait_until
from support.load import Load
from support.ports import accepts


def reload(proxy, config=None):
    response = proxy.reload(config)
    assert response.status == 200, response.text


def limit(key, value):
    return {"limits" if key == "max_total" else "defaults": {key: value}}


def hold(proxy, origin, count):
    """Starts requests that the origin won't answer until the gate opens."""
    gate = Gate()
    origin.default = gate.then(respond())
    return gate, [proxy.start_request("GET", origin) for _ in range(count)]


def finish(gate, clients):
    gate.open()
    assert [client.response().status for client in clients] == [200] * len(clients)


@both_protocols
@pytest.mark.parametrize("way", ["signal", "endpoint", "command"])
def test_warm_connections_and_counters_survive(proxy, origin, way):
    client = proxy.connect()
    client.get(origin)
    proxy.configure({"defaults": {"max_per_route": 7}})
    if way == "signal":
        proxy.process.send_signal(signal.SIGHUP)
        wait_until(lambda: "reloaded" in proxy.log())
    elif way == "endpoint":
        assert proxy.admin("/reload", "POST").status == 200
    else:
        assert proxy.cli("reload").returncode == 0
    assert client.get(origin).status == 200
    row = proxy.route(origin)
    assert (row["max"], row["requests"], row["reused"], origin.opened) == (7, 2, 1, 1)


def test_bad_file_changes_nothing_and_its_error_reaches_whoever_asked(proxy, origin):
    proxy.get(origin)
    before = proxy.admin_json("/config")
    error = f"{proxy.config_file}:3:8: "
    response = proxy.reload("defaults:\n  max_per_route: 7\n  ttl: soon")
    assert response.status == 400 and response.text.startswith(error)
    result = proxy.cli("reload")
    assert result.returncode == 1 and error in result.stderr
    proxy.process.send_signal(signal.SIGHUP)
    wait_until(lambda: proxy.log().count(error) == 3)
    assert proxy.admin_json("/config") == before
    assert proxy.get(origin).status == 200 and origin.opened == 1


def test_file_that_has_gone_or_become_a_pipe_is_refused(proxy):
    proxy.config_file.unlink()
    assert "No such file" in proxy.admin("/reload", "POST").text
    os.mkfifo(proxy.config_file)
    assert "is a pipe" in proxy.admin("/reload", "POST").text


@pytest.mark.parametrize("fault", ["port", "access log"])
def test_late_failure_undoes_the_earlier_steps(keepwarm, origin, free_port, tmp_path, fault):
    old, new, port = tmp_path / "old.sock", tmp_path / "new.sock", free_port()
    proxy = keepwarm({"listen": f"unix:{old}"})
    before = proxy.admin_json("/config")
    descriptors = proxy.descriptors()
    response = proxy.reload({
        "listen": [f"unix:{old}", f"unix:{new}", port], "socket_mode": "0666",
        "admin": origin.port if fault == "port" else free_port(),
        "log": {"access": tmp_path / ("access.log" if fault == "port" else "no/access.log")},
        "defaults": {"deny": True}})
    assert response.status == 400
    assert (origin.authority if fault == "port" else "no/access.log") in response.text
    assert proxy.admin_json("/config") == before
    assert not accepts(port) and not new.exists()
    assert stat.S_IMODE(old.stat().st_mode) == 0o660
    wait_until(lambda: proxy.descriptors() <= descriptors)
    assert proxy.connect(old).get(origin).status == 200


@pytest.mark.parametrize("key", ["max_per_route", "max_total"])
def test_raised_limit_serves_waiters_at_once(keepwarm, origin, key):
    proxy = keepwarm(limit(key, 1))
    gate, clients = hold(proxy, origin, 4)
    proxy.wait_for(leased=1, pending=3)
    reload(proxy, limit(key, 3))
    gate.wait_for(3)
    proxy.wait_for(leased=3, pending=1)
    finish(gate, clients)


@pytest.mark.parametrize("key", ["max_per_route", "max_total"])
def test_lowered_limit_closes_idle_connections_at_once(proxy, origin, key):
    gate, clients = hold(proxy, origin, 4)
    gate.wait_for(4)
    finish(gate, clients)
    reload(proxy, limit(key, 1))
    wait_until(lambda: origin.open_now == 1)
    proxy.wait_for(available=1)


@pytest.mark.parametrize("key", ["max_per_route", "max_total"])
def test_lowered_limit_lets_leases_end_and_admits_no_more(proxy, origin, key):
    gate, clients = hold(proxy, origin, 3)
    gate.wait_for(3)
    reload(proxy, limit(key, 1))
    clients.append(proxy.start_request("GET", origin))
    proxy.wait_for(leased=3, pending=1)
    finish(gate, clients)
    proxy.wait_for(leased=0, available=1, opened=3)


@both_protocols
@pytest.mark.parametrize("key, reason", [("idle_timeout", "idle"), ("ttl", "ttl")])
def test_shorter_lifetime_applies_to_open_connections(proxy, origin, key, reason):
    proxy.get(origin)
    reload(proxy, {"defaults": {key: "20ms"}})
    proxy.wait_closed(origin, **{reason: 1})


def test_shorter_lease_timeout_applies_to_waiters(keepwarm, origin):
    proxy = keepwarm({"defaults": {"max_per_route": 1, "lease_timeout": "1h"}})
    gate, [first] = hold(proxy, origin, 1)
    gate.wait_for()
    waiter = proxy.start_request("GET", origin)
    proxy.wait_for(pending=1)
    reload(proxy, {"defaults": {"max_per_route": 1, "lease_timeout": "20ms"}})
    assert waiter.response().status == 503
    finish(gate, [first])


def test_raised_max_clients_admits_more_at_once(keepwarm, origin):
    proxy = keepwarm({"limits": {"max_clients": 1}})
    gate, clients = hold(proxy, origin, 1)
    gate.wait_for()
    reload(proxy, {"limits": {"max_clients": 2}})
    clients.append(proxy.start_request("GET", origin))
    gate.wait_for(2)
    finish(gate, clients)


@both_protocols
def test_rule_that_comes_or_goes_applies_to_an_open_client(proxy, origin):
    client = proxy.connect()
    assert client.get(origin).status == 200
    reload(proxy, {"upstreams": [{"match": origin.authority, "deny": True}]})
    assert client.get(origin).status == 403
    reload(proxy)
    assert proxy.get(origin).status == 200


@both_protocols
def test_request_outlives_its_rule_and_totals_never_fall(keepwarm, origin):
    proxy = keepwarm({"upstreams": [{"match": origin.authority, "name": "old", "min_idle": 1}]})
    gate, clients = hold(proxy, origin, 1)
    gate.wait_for()
    reload(proxy)
    finish(gate, clients)
    assert proxy.total()["requests"] == 1
    assert proxy.get(origin).status == 200
    assert proxy.total()["requests"] == 2


@both_protocols
def test_only_a_rule_of_the_same_name_keeps_its_connection_and_counters(keepwarm, origin):
    proxy = keepwarm()
    for name, opened, requests in ("first", 1, 1), ("first", 1, 2), ("second", 2, 1):
        reload(proxy, {"upstreams": [{"match": origin.authority, "name": name}]})
        assert proxy.get(origin).status == 200
        assert (origin.opened, proxy.route(origin, name)["requests"]) == (opened, requests)
    wait_until(lambda: origin.open_now == 1)


@both_protocols
def test_changed_connect_to_moves_traffic_at_once(keepwarm, origin, make_origin):
    def pointing_at(server):
        return {"upstreams": [{"match": "api.test", "connect_to": server.authority}]}

    successor = make_origin()
    proxy = keepwarm(pointing_at(origin))
    proxy.get("http://api.test/")
    reload(proxy, pointing_at(successor))
    proxy.get("http://api.test/")
    assert (len(origin.requests), len(successor.requests)) == (1, 1)
    wait_until(lambda: origin.open_now == 0)


def test_rotated_certificate_retires_just_its_routes(keepwarm, make_origin, tls_origin, ca,
                                                     tmp_path):
    def install(name):
        for source, target in zip(ca.issue(name), ("client.pem", "client.key")):
            shutil.copy(source, tmp_path / target)

    def presented(connection):
        return connection.client_certificate["subjectAltName"][0][1], connection.resumed

    bank = make_origin(tls=ca.server_context(require_client_cert=True))
    config = {"defaults": {"tls": {"ca_file": ca.file}},
              "upstreams": [{"match": bank.authority, "tls": {
                  "cert_file": tmp_path / "client.pem", "key_file": tmp_path / "client.key"}}]}
    install("old.test")
    proxy = keepwarm(config)
    proxy.get(tls_origin)
    proxy.get(bank)
    reload(proxy, config)
    gate, clients = hold(proxy, bank, 1)
    gate.wait_for()
    install("new.test")
    reload(proxy, config)
    finish(gate, clients)
    assert [proxy.get(server).status for server in (bank, tls_origin)] == [200, 200]
    assert list(map(presented, bank.connections)) == [("old.test", False), ("new.test", False)]
    wait_until(lambda: bank.open_now == 1)
    assert tls_origin.opened == 1


def test_half_rotated_pair_is_refused(keepwarm, ca, tmp_path):
    (cert, key), (next_cert, _) = ca.issue("old.test"), ca.issue("new.test")
    config = {"defaults": {"tls": {"ca_file": ca.file, "cert_file": cert, "key_file": key}}}
    proxy = keepwarm(config)
    shutil.copy(next_cert, cert)
    response = proxy.reload(config)
    assert response.status == 400 and key in response.text


def test_connection_made_without_verification_does_not_outlive_it(keepwarm, tls_origin):
    proxy = keepwarm({"defaults": {"tls": {"verify": False}}})
    assert proxy.get(tls_origin).status == 200
    reload(proxy)
    assert proxy.get(tls_origin).error == "tls_certificate_error"


def test_listeners_come_and_go(proxy, origin, free_port, tmp_path):
    port, path = free_port(), tmp_path / "proxy.sock"
    gate, clients = hold(proxy, origin, 1)
    gate.wait_for()
    reload(proxy, {"listen": [port, f"unix:{path}"]})
    assert not accepts(proxy.port)
    finish(gate, clients)
    assert [proxy.connect(address).get(origin).status for address in (port, path)] == [200, 200]
    reload(proxy)
    assert not accepts(port) and not path.exists()
    assert proxy.get(origin).status == 200


def test_port_passes_from_one_rule_to_another(keepwarm, origin, make_origin, free_port):
    def dedicated_to(server):
        return {"upstreams": [{"match": server.authority, "listen": port}]}

    port, successor = free_port(), make_origin()
    proxy = keepwarm(dedicated_to(origin))
    proxy.connect(port).get("/", headers={"Host": "localhost"})
    reload(proxy, dedicated_to(successor))
    proxy.connect(port).get("/", headers={"Host": "localhost"})
    assert (len(origin.requests), len(successor.requests)) == (1, 1)


def test_listener_widens_and_narrows_on_its_port(two_hosts, proxy, origin):
    for host in ("0.0.0.0", "127.0.0.1", "0.0.0.0"):
        reload(proxy, {"listen": f"{host}:{proxy.port}"})
        assert proxy.get(origin).status == 200
        assert accepts(proxy.port, two_hosts.THIS) == (host == "0.0.0.0")
    rival = run_cli("-c", "/dev/null", "--listen", proxy.port, "--admin", "off")
    assert "Address already in use" in rival.stderr


def test_admin_moves_goes_and_returns(proxy, free_port):
    port = free_port()
    reload(proxy, {"admin": port})
    assert not accepts(proxy.admin_port)
    proxy.configure({"admin": "off"})
    assert run_cli("reload", "--admin", port).returncode == 0
    assert not accepts(port)
    proxy.configure()
    proxy.process.send_signal(signal.SIGHUP)
    wait_until(lambda: accepts(proxy.admin_port))
    assert proxy.admin("/healthz").status == 200


def test_proxy_and_admin_swap_ports(proxy, origin):
    reload(proxy, {"listen": proxy.admin_port, "admin": proxy.port})
    proxy.port, proxy.admin_port = proxy.admin_port, proxy.port
    assert proxy.get(origin).status == 200
    assert proxy.total()["requests"] == 1


def test_socket_file_follows_the_mode_and_is_remade_if_removed(keepwarm, origin, tmp_path):
    path = tmp_path / "proxy.sock"
    proxy = keepwarm({"listen": f"unix:{path}"})
    reload(proxy, {"listen": f"unix:{path}", "socket_mode": "0600"})
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    path.unlink()
    reload(proxy, {"listen": f"unix:{path}"})
    assert proxy.connect(path).get(origin).status == 200


def test_logs_follow_the_file(proxy, origin, tmp_path):
    log = tmp_path / "access.log"
    reload(proxy, {"log": {"access": log, "level": "error"}})
    proxy.get(origin)
    wait_until(log.read_text)
    reload(proxy, {"log": {"level": "error"}})
    proxy.get(origin)
    assert stays(lambda: log.read_text().count("\n") == 1)
    assert "reloaded" not in proxy.log()


def test_a_hundred_reloads_under_load_fail_nothing_and_leak_nothing(keepwarm, tls_origin, ca,
                                                                    free_port, tmp_path):
    def variant(i):
        return {"listen": [proxy.port] + [extra_port, f"unix:{tmp_path}/s"] * (i % 2),
                "log": {"access": tmp_path / f"access{i % 3}.log"},
                "dns": {"hosts": {f"host{i}.test": "127.0.0.1"}},
                "defaults": {"tls": {"ca_file": ca.file, "min_version": f"1.{2 + i // 10 % 2}"},
                             "max_per_route": 1 + i % 4, "ttl": "never" if i % 7 == 6 else "1m"},
                "upstreams": [{"match": tls_origin.authority, "name": f"r{i}"}] * (i % 5 > 1)}

    def at_rest():
        proxy.settle()
        proxy.admin("/drain", "POST")
        return proxy.descriptors()

    proxy, extra_port = keepwarm(), free_port()
    tls_origin.default = echo()
    reload(proxy, variant(0))
    descriptors = at_rest()
    with Load(proxy.port, tls_origin.url) as load:
        for i in range(1, 121):
            assert proxy.reload(variant(i)).status == (400 if i % 7 == 6 else 200)
            load.wait_for_more(1)
    assert sorted(request.text for request in tls_origin.requests) == sorted(load.served)
    assert proxy.total()["requests"] == len(load.served)
    wait_until(lambda: at_rest() <= descriptors)
