"""Every test here runs in `two_hosts`, with the vendor on the other host."""

import contextlib

import pytest

from support import echo
from support.capture import FAR, HOST
from support.private_host import PrivateHost


@pytest.fixture(autouse=True)
def network(two_hosts):
    return two_hosts


@pytest.fixture
def vendor(network, make_origin, ca, dns):
    for name in (HOST, "pay.example.test"):
        dns.set(name, FAR)
    with network.on_other_host():
        origin = make_origin(host=FAR, port=443, tls=ca.server_context("*.example.test"))
    origin.default = echo()
    return origin


@pytest.fixture
def host(vendor, tmp_path, ca, dns):
    with contextlib.closing(PrivateHost(tmp_path, ca.file, dns)) as host:
        yield host
