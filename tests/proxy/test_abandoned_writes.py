"""A write whose app gave up is not sent later. One whose app never meant to wait is."""

import contextlib
import json
import socket
import ssl
import subprocess
import time

import pytest

from support import Gate, both_protocols, format_request, hang_up, respond, stays, wait_until
from support.daemon import environment
from support.interception import LocalCa
from support.loss import packets_lost, still_sending_to

HOST = "pay.example.test"
GIVING_UP = 0.25  # seconds that an app waits; far more than one that fires and forgets
SO_SNDBUFFORCE = 32


@pytest.fixture(scope="module")
def local_ca(tmp_path_factory):
    return LocalCa(tmp_path_factory.mktemp("local_ca"), HOST)


class Shop:
    """A daemon with one connection to an origin, which apps reach by TCP, TLS or a unix socket."""

    def __init__(self, origin, keepwarm, folder, local_ca, port, settings):
        self.origin, self.port, self.gate = origin, port, Gate()
        self._folder, self._local_ca = folder, local_ca
        self.proxy = keepwarm({
            "listen": [port, f"unix:{folder}/s"], "log": {"access": folder / "access"},
            "ca": local_ca.section,
            "upstreams": [{"match": HOST, "intercept": True, "connect_to": origin.authority,
                           "max_per_route": 1, **settings}]})

    def connect(self, door="tcp"):
        client = self.proxy.connect(self._folder / "s" if door == "unix" else self.port)
        if door == "tls":
            assert client.tunnel(f"{HOST}:443").status == 200
            client.start_tls(self._local_ca.client_context(), HOST)
            assert client.get(f"https://{HOST}/hello").status == 200
        return client

    def pay(self, client, body=b"100"):
        return client.send_request("POST", f"https://{HOST}/pay", body=body)

    def fire_and_forget(self):
        """The FIN shares the request's packet, however slow this process is."""
        client = self.connect()
        client.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, 1)
        self.pay(client).close()

    def warm_up(self):
        assert self.connect().get(f"https://{HOST}/next").status == 200

    def fill_the_pool(self):
        self.origin.script(self.gate.then(respond()))
        self.connect().send_request("GET", f"https://{HOST}/holder")
        self.gate.wait_for()

    def payments(self):
        return sum(request.target == "/pay" for request in self.origin.requests)

    def logged(self):
        """The status and `sent` of each payment."""
        lines = map(json.loads, (self._folder / "access").read_text().splitlines())
        return [(line["status"], line["sent"]) for line in lines if line["path"] == "/pay"]

    def assert_dropped(self):
        self.gate.open()
        assert wait_until(self.logged) == [(499, False)]
        self.warm_up()
        assert (self.payments(), self.proxy.total()["abandoned"]) == (0, 1)

    def assert_sent(self, status=499):
        self.gate.open()
        assert wait_until(self.logged) == [(status, True)]
        wait_until(self.payments)
        assert (self.payments(), self.proxy.total()["abandoned"]) == (1, 0)


@pytest.fixture
def open_shop(make_origin, keepwarm, tmp_path, local_ca, ca, free_port):
    def start(**settings):
        origin = make_origin(tls=ca.server_context(), max_streams=1)
        return Shop(origin, keepwarm, tmp_path, local_ca, free_port(),
                    {"tls": {"ca_file": ca.file}, **settings})
    return start


def send_close_notify(client):
    client.sock.setblocking(False)
    with contextlib.suppress(ssl.SSLWantReadError):
        client.sock.unwrap()


def give_up(client, how="close"):
    """Waits as an app would, reading whatever comes, and leaves."""
    if how == "half-close":
        client.half_close()
    time.sleep(GIVING_UP)
    if how == "half-close" and client.has_input():
        client.read_some()  # with nothing unread, its close sends nothing at all
    if "close_notify" in how:
        send_close_notify(client)
    if how != "close_notify alone":  # asyncio keeps the socket until the other side has closed
        client.reset() if how == "reset" else client.close()


every_departure = pytest.mark.parametrize("door, how", [
    ("tcp", "close"), ("tcp", "reset"), ("tcp", "half-close"), ("unix", "close"),
    ("unix", "half-close"), ("tls", "close"), ("tls", "close_notify"),
    ("tls", "close_notify alone")])


@every_departure
def test_write_is_dropped_from_the_pools_queue(open_shop, door, how):
    shop = open_shop()
    client = shop.connect(door)
    shop.fill_the_pool()
    shop.pay(client)
    shop.proxy.wait_for(pending=1)
    give_up(client, how)
    shop.assert_dropped()


@every_departure
def test_write_is_dropped_after_the_daemon_stalled(open_shop, door, how):
    shop = open_shop()
    shop.warm_up()
    client = shop.connect(door) if door == "tls" else None
    with shop.proxy.paused():
        give_up(shop.pay(client or shop.connect(door)), how)
    shop.assert_dropped()


def test_write_that_came_with_the_end_of_a_handshake_is_dropped_after_a_stall(open_shop, local_ca):
    def shake_hands():
        client, incoming, outgoing = shop.connect(), ssl.MemoryBIO(), ssl.MemoryBIO()
        tls = local_ca.client_context().wrap_bio(incoming, outgoing, server_hostname=HOST)
        assert client.tunnel(f"{HOST}:443").status == 200
        while True:
            try:
                tls.do_handshake()
                return client, tls, outgoing
            except ssl.SSLWantReadError:
                incoming.write(client.send(outgoing.read()).read_some())

    shop = open_shop()
    shop.connect("tls")  # an app that has been served may have several handshakes under way
    shake_hands()  # with another one under way, a thread ends the handshake, in a later turn
    client, tls, outgoing = shake_hands()
    with shop.proxy.paused():
        tls.write(format_request("POST", f"https://{HOST}/pay", body=b"100"))
        give_up(client.send(outgoing.read()), "reset")
    shop.assert_dropped()


@both_protocols
def test_stall_with_a_crowd_sends_only_the_writes_that_are_still_wanted(open_shop):
    shop = open_shop(max_per_route=4)
    kept_alive = [shop.connect() for _ in range(40)]
    for client in kept_alive:
        assert client.get(f"https://{HOST}/hello").status == 200
    with shop.proxy.paused():
        impatient = [shop.pay(client) for client in kept_alive]
        impatient += [shop.pay(shop.connect()) for _ in range(70)]
        patient = shop.pay(shop.connect())
        shop.fire_and_forget()
        time.sleep(GIVING_UP)
        for client in impatient:
            client.reset()
    assert patient.response().status == 200
    wait_until(lambda: len(shop.logged()) == 112)
    wait_until(lambda: shop.payments() >= 2)
    assert (shop.payments(), shop.proxy.total()["abandoned"]) == (2, 110)


def test_write_is_dropped_from_a_socket_that_outlived_the_last_daemon(origin, keepwarm, cleanup):
    listener = cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
    address = listener.getsockname()
    for target, patience in ("gave-up", GIVING_UP), ("forgot", 0):
        with socket.create_connection(address) as app:
            app.send(f"POST {origin.url}{target} HTTP/1.0\r\nContent-Length: 0\r\n\r\n".encode(),
                     0 if patience else socket.MSG_MORE)
            time.sleep(patience)
    proxy = keepwarm(
        {"listen": f"127.0.0.1:{address[1]}"}, stdin=listener,
        prefix=["sh", "-c", 'LISTEN_PID=$$ LISTEN_FDS=1 exec "$@" 3<&0 </dev/null', "sh"])
    wait_until(lambda: origin.requests)
    proxy.wait_for(abandoned=1, leased=0)
    assert [request.target for request in origin.requests] == ["/forgot"]


@pytest.mark.parametrize("size", [100_000, 400_000], ids=["fin-arrives", "fin-is-stuck"])
def test_write_larger_than_the_buffers_is_dropped_too(open_shop, size):
    shop = open_shop()
    shop.fill_the_pool()
    client = shop.connect()
    client.sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, size)
    give_up(shop.pay(client, bytes(size)))
    shop.assert_dropped()


@pytest.mark.parametrize("leaves", [True, False])
def test_close_notify_is_seen_behind_a_body_that_waits(open_shop, leaves):
    shop = open_shop()
    client = shop.connect("tls")
    shop.fill_the_pool()
    client.sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 400_000)
    shop.pay(client, bytes(200_000))
    if leaves:
        give_up(client, "close_notify alone")
        shop.assert_dropped()
    else:
        assert stays(lambda: not shop.logged())
        shop.assert_sent(200)


def test_write_is_dropped_during_a_validation(open_shop):
    shop = open_shop(validate_after_inactivity=0, validate_request="GET /health",
                     validate_timeout="1m")
    shop.warm_up()
    shop.origin.script(shop.gate.then(respond()))
    client = shop.pay(shop.connect())
    shop.gate.wait_for()
    give_up(client)
    shop.assert_dropped()


def test_write_is_not_replayed_for_an_app_that_gave_up(open_shop):
    shop = open_shop(retry="always")
    shop.warm_up()
    shop.origin.script(shop.gate.then(hang_up()))
    client = shop.pay(shop.connect())
    shop.gate.wait_for()
    with shop.proxy.paused():
        give_up(client)
        shop.gate.open()
        wait_until(lambda: shop.origin.open_now == 0)
    assert wait_until(shop.logged) == [(499, True)]
    shop.warm_up()
    assert shop.payments() == 1


def test_write_that_had_arrived_is_logged_as_sent(open_shop):
    shop = open_shop()
    shop.origin.script(shop.gate.then(respond()))
    client = shop.pay(shop.connect())
    shop.gate.wait_for()
    give_up(client)
    shop.assert_sent()


@pytest.mark.parametrize("door", ["tcp", "unix"])
def test_half_closed_app_that_still_waits_has_its_write_sent(open_shop, door):
    shop = open_shop()
    shop.fill_the_pool()
    client = shop.pay(shop.connect(door))
    client.half_close()
    assert stays(lambda: shop.payments() == 0)
    shop.assert_sent(200)
    assert client.response().text == "ok"


def test_late_close_notify_does_not_cost_the_answer_to_a_write_that_has_arrived(open_shop):
    shop = open_shop()
    client = shop.connect("tls")
    shop.origin.script(shop.gate.then(respond()))
    shop.pay(client)
    shop.gate.wait_for()
    give_up(client, "close_notify alone")
    assert stays(lambda: not shop.logged())
    shop.assert_sent(200)


@both_protocols
def test_fire_and_forget_is_sent_after_a_stall_and_a_queue(open_shop):
    shop = open_shop()
    shop.fill_the_pool()
    with shop.proxy.paused():
        shop.fire_and_forget()
        time.sleep(GIVING_UP)
    shop.proxy.wait_for(pending=1)
    shop.assert_sent()


@pytest.mark.parametrize("door", ["unix", "tls"])
def test_fire_and_forget_is_sent_where_the_kernel_keeps_no_times(open_shop, door):
    shop = open_shop()
    clients = [shop.connect(door) for _ in range(5)]
    shop.fill_the_pool()
    for client in clients:  # on a busy machine, either side may miss the 20 ms now and then
        time.sleep(0.05)
        shop.pay(client).close()
    shop.gate.open()
    wait_until(lambda: len(shop.logged()) == 5)
    assert shop.logged().count((499, True)) >= 3


def test_send_delivers_the_write_of_an_app_that_gave_up(open_shop):
    shop = open_shop(abandoned_writes="send")
    shop.fill_the_pool()
    give_up(shop.pay(shop.connect()))
    shop.assert_sent()


def test_drop_does_not_deliver_even_fire_and_forget(open_shop):
    shop = open_shop(abandoned_writes="drop")
    shop.warm_up()
    shop.fire_and_forget()
    shop.assert_dropped()


def test_drops_are_counted_in_metrics_and_explained(open_shop):
    shop = open_shop()
    shop.fill_the_pool()
    give_up(shop.pay(shop.connect()))
    shop.assert_dropped()
    assert f'keepwarm_abandoned_total{{route="https://{HOST}:443",rule="{HOST}"}} 1' in (
        shop.proxy.admin("/metrics").text)
    wait_until(lambda: "writes_dropped" in shop.proxy.admin("/doctor").text)
    assert "abandoned_writes: send" in shop.proxy.admin("/doctor").text


@pytest.mark.parametrize("leaves", [True, False])
def test_half_closed_app_on_another_host_is_asked_before_its_write_goes(
        two_hosts, make_origin, keepwarm, free_port, leaves):
    origin, gate, port = make_origin(), Gate(), free_port()
    origin.script(gate.then(respond()))
    proxy = keepwarm({"listen": f"0.0.0.0:{port}", "allow": [two_hosts.OTHER],
                      "upstreams": [{"match": origin.authority, "max_per_route": 1}]})
    with two_hosts.on_other_host():
        holder, client = (proxy.connect((two_hosts.THIS, port)) for _ in range(2))
    holder.send_request("GET", origin)
    gate.wait_for()
    client.send_request("POST", origin, body=b"100")
    give_up(client, "half-close") if leaves else client.half_close()
    gate.open()
    assert leaves or client.response().status == 200
    proxy.wait_for(requests=2, pending=0, leased=0)
    assert (len(origin.requests), proxy.total()["abandoned"]) == ((1, 1) if leaves else (2, 0))


# Outages


def test_app_that_retries_through_an_outage_pays_once(two_hosts, origin, keepwarm, tmp_path):
    log = tmp_path / "access"
    proxy = keepwarm({"log": {"access": log}})
    curl = ["curl", "-s", "-m", "0.3", "-d", "amount=100", origin.url]
    steered = environment({"http_proxy": proxy.url})
    with packets_lost(origin.port):
        assert [subprocess.run(curl, env=steered).returncode for _ in range(2)] == [28, 28]
    assert proxy.post(origin).status == 200
    wait_until(lambda: len(log.read_text().splitlines()) == 3)
    assert [json.loads(line)["status"] for line in log.read_text().splitlines()] == [499, 499, 200]
    assert (len(origin.requests), proxy.total()["abandoned"]) == (1, 2)


def test_bytes_that_wait_for_a_tunnel_are_dropped_too(two_hosts, origin, keepwarm, tmp_path):
    log = tmp_path / "access"
    proxy = keepwarm({"log": {"access": log}})
    with packets_lost(origin.port):
        client = proxy.connect().send_request("CONNECT", origin.authority, {"Host": "x"})
        wait_until(lambda: proxy.stats()["routes"])
        give_up(client.send_request("POST", "/", {"Host": "x"}, b"100"))
    line = json.loads(wait_until(log.read_text))
    assert (line["status"], line["sent"], origin.requests) == (499, False, [])
    assert proxy.total()["abandoned"] == 1


@both_protocols
@pytest.mark.parametrize("how", ["close", "half-close", "close_notify alone", "timeout"])
def test_unacknowledged_write_is_not_delivered_after_the_outage(two_hosts, open_shop, how):
    shop = open_shop(response_timeout="1s" if how == "timeout" else "1m")
    shop.warm_up()
    client = shop.connect("tls" if "close_notify" in how else "tcp")
    with packets_lost(shop.origin.port):
        shop.pay(client)
        wait_until(lambda: still_sending_to(shop.origin.port))
        if how == "timeout":
            assert client.response().status == 504
        else:
            give_up(client, how)
        wait_until(lambda: not still_sending_to(shop.origin.port))
    shop.warm_up()
    assert shop.payments() == 0
    assert [status for status, _ in wait_until(shop.logged)] == [504 if how == "timeout" else 499]


@both_protocols
def test_unacknowledged_write_is_withdrawn_when_the_close_is_stuck_behind_it(two_hosts, open_shop):
    shop = open_shop()
    shop.warm_up()
    client = shop.connect()
    client.sock.setsockopt(socket.SOL_SOCKET, SO_SNDBUFFORCE, 8 << 20)
    with packets_lost(shop.origin.port):
        shop.pay(client, bytes(8 << 20))
        wait_until(lambda: still_sending_to(shop.origin.port))
        give_up(client)
        assert wait_until(shop.logged) == [(499, True)]
    shop.warm_up()
    assert shop.payments() == 0


@pytest.mark.parametrize("policy", ["auto", "send"])
def test_unacknowledged_write_that_is_wanted_outlasts_the_outage(two_hosts, open_shop, policy):
    shop = open_shop(abandoned_writes=policy)
    shop.warm_up()
    with packets_lost(shop.origin.port):
        shop.fire_and_forget() if policy == "auto" else give_up(shop.pay(shop.connect()))
        wait_until(shop.logged)
    shop.assert_sent()
