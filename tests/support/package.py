"""Fixtures that build the Debian package, and install it under a real systemd."""

import contextlib
import fcntl
import json
import shutil
import subprocess

import pytest

from .daemon import ROOT, environment
from .machine import Machine

PROXY_PORT, ADMIN_PORT = 3180, 3181
UNITS = "keepwarm.socket keepwarm-admin.socket keepwarm.service"


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout[-4000:] + result.stderr[-4000:]
    return result.stdout


def build_package(folder):
    source = folder / "source"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns("build", "build-*", ".*"))
    run("dpkg-buildpackage", "--build=binary", "--no-sign", "--no-pre-clean", "--check-builddeps",
        cwd=source, env=environment({"DEB_BUILD_OPTIONS": "noautodbgsym"}))
    shutil.rmtree(source)
    run("dpkg-deb", "--extract", *folder.glob("*.deb"), folder / "unpacked")


@pytest.fixture(scope="session")
def deb(tmp_path_factory, worker_id):
    """Built once for all workers, from a copy of the tree that is then removed."""
    if not shutil.which("dh"):
        pytest.skip("building the package needs debhelper")
    own = tmp_path_factory.getbasetemp()
    folder = (own if worker_id == "master" else own.parent) / "package"
    folder.mkdir(exist_ok=True)
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "unpacked").exists():
            build_package(folder)
    return next(folder.glob("*.deb"))


@pytest.fixture
def unpacked(deb):
    return deb.parent / "unpacked"


@pytest.fixture
def machine(two_hosts, deb, tmp_path):
    """A machine where the package is installed and running."""
    shutil.copy(deb, tmp_path / "keepwarm.deb")
    with contextlib.closing(Machine(tmp_path)) as machine:
        machine.wait_for_boot()
        machine.run("dpkg --install --no-triggers /run/test/keepwarm.deb")
        # In a container, policy-rc.d keeps a package from starting its service.
        machine.run(f"systemctl start {UNITS}")
        yield machine


def edit(machine, config):
    (machine.folder / "edited").write_text(json.dumps(config))
    machine.run("cat /run/test/edited >/etc/keepwarm/keepwarm.yaml")
