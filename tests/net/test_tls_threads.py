"""Handshakes on threads. scripts/test-threads runs these under ThreadSanitizer."""

import contextlib
import os
import pathlib
import socket
import ssl
import struct

import pytest

from support import in_background, run_cli, wait_until
from support.interception import LocalCa

HANDSHAKE_RECORD = b"\x16"


@pytest.fixture(scope="module")
def local_ca(tmp_path_factory):
    return LocalCa(tmp_path_factory.mktemp("local_ca"), "*.example.test")


@pytest.fixture
def config(tls_origin, ca, local_ca):
    """config(threads) intercepts every name, and dials the TLS origin anew for each request."""
    def make(threads, signer=local_ca):
        return {"ca": signer.section, "limits": {"tls_threads": threads}, "upstreams": [
            {"match": "*.example.test", "intercept": "always", "connect_to": tls_origin.authority,
             "max_requests": 1, "tls": {"ca_file": ca.file}}]}
    return make


def threads_of(proxy):
    names = pathlib.Path(f"/proc/{proxy.process.pid}/task").glob("*/comm")
    return sum(name.read_text() == "keepwarm-tls\n" for name in names)


class App:
    """An app in a tunnel, whose hello the test sends when it likes."""

    def __init__(self, proxy, context, host):
        self.host, self.client = host, proxy.connect()
        assert self.client.tunnel(f"{host}:443").status == 200
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_hostname=host)

    def say_hello(self):
        with contextlib.suppress(ssl.SSLWantReadError):
            self._tls.do_handshake()
        self.client.send(self._outgoing.read())

    def call(self):
        """Ends the handshake, and returns the status line of a request."""
        self._complete(self._tls.do_handshake)
        self._tls.write(f"GET / HTTP/1.1\r\nHost: {self.host}\r\n\r\n".encode())
        return self._complete(self._tls.read).split(b"\r\n")[0]

    def reset(self):
        self.client.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.client.close()

    def _complete(self, operation):
        while True:
            try:
                return operation()
            except ssl.SSLWantReadError:
                self.client.send(self._outgoing.read())
                received = self.client.sock.recv(65536)
                assert received, "keepwarm hung up"
                self._incoming.write(received)


def crowd(proxy, context, count, names=None):
    """Apps whose hellos reach the daemon in one turn of its loop."""
    apps = [App(proxy, context, f"h{index % (names or count)}.example.test")
            for index in range(count)]
    with proxy.paused():
        for app in apps:
            app.say_hello()
    return apps


def all_are_served(apps):
    calls = [in_background(app.call) for app in apps]
    return {call.result() for call in calls} == {b"HTTP/1.1 200 OK"}


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
@pytest.mark.parametrize("threads", [0, 3])
def test_each_of_a_crowd_gets_its_own_certificate_and_answer(keepwarm, config, local_ca, tls_origin,
                                                             threads, version):
    tls_origin.tls.maximum_version = version
    proxy = keepwarm(config(threads))
    assert all_are_served(crowd(proxy, local_ca.client_context(), 40, names=4))
    assert all(request.host == request.connection.server_name for request in tls_origin.requests)
    assert min(threads, 1) <= threads_of(proxy) <= threads


def test_one_core_gets_no_thread(keepwarm, config, local_ca):
    core = min(os.sched_getaffinity(0))
    proxy = keepwarm(config("auto"), prefix=["taskset", "--cpu-list", str(core)])
    apps = crowd(proxy, local_ca.client_context(), 40)
    assert {app.call() for app in apps} == {b"HTTP/1.1 200 OK"} and threads_of(proxy) == 0


def test_handshakes_without_a_backlog_wake_no_thread(keepwarm, config, local_ca):
    proxy = keepwarm(config(3))
    assert all_are_served(crowd(proxy, local_ca.client_context(), 4))
    assert threads_of(proxy) == 0


@pytest.mark.parametrize("threads", [0, 1])
def test_plain_request_does_not_wait_for_a_crowd(keepwarm, config, local_ca, origin, threads):
    proxy = keepwarm(config(threads))
    plain = proxy.connect()
    assert plain.get(origin).status == 200
    context = local_ca.client_context()
    apps = [App(proxy, context, f"h{index}.example.test") for index in range(300)]
    with proxy.paused():
        for app in apps:
            app.say_hello()
        plain.send_request("GET", origin)
    assert plain.response().status == 200
    with proxy.paused():
        apps[-1].client.sock.setblocking(False)
        with pytest.raises(BlockingIOError):
            apps[-1].client.sock.recv(1)


@pytest.mark.parametrize("threads", [0, 2])
def test_apps_that_leave_in_the_queue_disturb_nobody(keepwarm, config, local_ca, threads):
    proxy = keepwarm(config(threads))
    before = proxy.sockets()
    apps = crowd(proxy, local_ca.client_context(), 60)
    for index, app in enumerate(apps):
        if index % 6:
            app.reset() if index % 2 else app.client.close()
    assert all_are_served(apps[::6])
    proxy.close_clients()
    proxy.admin("/drain", "POST")  # the connections that were opened for those that left
    wait_until(lambda: proxy.sockets() <= before)


@pytest.mark.parametrize("before, after", [(1, 3), (3, 0), (0, 2)])
def test_reload_in_mid_handshake_changes_the_threads_and_the_ca(keepwarm, config, local_ca,
                                                                tmp_path, before, after):
    proxy = keepwarm(config(before))
    new_ca = LocalCa(tmp_path / "new", "*.example.test")
    proxy.configure(config(after, new_ca))
    either = local_ca.client_context()
    either.load_verify_locations(new_ca.file)
    apps = crowd(proxy, either, 40)
    assert proxy.admin("/reload", "POST").status == 200
    assert all_are_served(apps + crowd(proxy, new_ca.client_context(), 40))
    assert min(after, 1) <= threads_of(proxy) <= after


def test_shutdown_in_mid_handshake_is_clean(keepwarm, config, local_ca):
    proxy = keepwarm(config(2) | {"shutdown_timeout": "1ms"})
    apps = crowd(proxy, local_ca.client_context(), 100)
    assert apps[0].client.sock.recv(1) == HANDSHAKE_RECORD
    assert proxy.stop() == 0


def test_timeout_reaches_a_handshake_that_waits_for_a_thread(keepwarm, config, local_ca):
    settings = config(1)
    proxy = keepwarm(settings)
    before = proxy.sockets()
    context = local_ca.client_context()
    apps = [App(proxy, context, f"h{index}.example.test") for index in range(60)]
    settings["limits"]["client_head_timeout"] = "1ms"
    assert proxy.reload(settings).status == 200
    with proxy.paused():
        for app in apps:
            with contextlib.suppress(ConnectionError):
                app.say_hello()
    wait_until(lambda: proxy.sockets() <= before)


@pytest.mark.parametrize("value", ["-1", "many", "257"])
def test_number_of_threads_is_checked(tmp_path, value):
    file = tmp_path / "keepwarm.yaml"
    file.write_text(f"limits: {{tls_threads: {value}}}")
    assert "is not auto, or a number from 0 to 256" in run_cli("check", "-c", file).stderr
