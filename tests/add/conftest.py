"""Every test here runs in `two_hosts`, with the vendor on the other host."""

import contextlib
import pathlib
import subprocess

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


@pytest.fixture(scope="session")
def shortcuts(tmp_path_factory):
    """A folder with shortcuts.c built, and its keys."""
    folder = tmp_path_factory.mktemp("shortcuts")
    subprocess.run(["cc", "-shared", "-fPIC", "-D_GNU_SOURCE", "-o", folder / "shortcuts.so",
                    pathlib.Path(__file__).with_name("shortcuts.c")], check=True)
    for bits in ("2048", "3072"):
        subprocess.run(["openssl", "genrsa", "-out", folder / f"{bits}.key", "2048"], check=True)
    return folder


@pytest.fixture
def host(vendor, tmp_path, ca, dns, shortcuts):
    with contextlib.closing(PrivateHost(tmp_path, ca.file, dns)) as host:
        host.run(f"cp -r {shortcuts} /run/shortcuts")
        host.keepwarm_env = "LD_PRELOAD=/run/shortcuts/shortcuts.so " \
                            "ASAN_OPTIONS=verify_asan_link_order=0"
        yield host
