"""`keepwarm exec --or-direct`."""

import os
import subprocess

import pytest

from support import BINARY, Gate, respond, run_cli, wait_until
from support.daemon import environment


@pytest.fixture
def write(tmp_path, free_port):
    """write(main, drop_in) makes the files of a daemon that is down, and returns exec's start."""
    def write_files(main="", drop_in=""):
        (tmp_path / "conf.d").mkdir()
        (tmp_path / "conf.d/shop.yaml").write_text(drop_in)
        (tmp_path / "keepwarm.yaml").write_text(
            f"admin: {free_port()}\ninclude: conf.d/*.yaml\n{main}")
        return ["exec", "--or-direct", "-c", tmp_path / "keepwarm.yaml", "--"]
    return write_files


def test_command_runs_with_its_environment_unchanged(write):
    own = environment({"http_proxy": "http://own.example.test:1"})
    result = run_cli(*write(), "env", "-0", env=own)
    assert dict(line.split("=", 1) for line in result.stdout.split("\0")[:-1]) == own
    assert "cannot reach the daemon" in result.stderr and "running env direct" in result.stderr


@pytest.mark.parametrize("command, code", [(["sh", "-c", "exit 7"], 7), (["no-such-command"], 127),
                                           (["/"], 126)])
def test_exit_code_is_the_commands(write, command, code):
    assert run_cli(*write(), *command).returncode == code


def test_the_daemons_secrets_and_variables_are_not_needed(write):
    start = write("ca: {cert_file: missing.pem, key_file: missing.key}\n# scheme: https",
                  "upstreams: [{match: '${UNSET}', parent: '${UNSET}', scheme: keep}]")
    assert run_cli(*start, "echo", "ran").stdout == "ran\n"


@pytest.mark.parametrize("main, drop_in, cause", [
    ("upstreams: [{match: a.test, scheme: https}]", "", "keepwarm.yaml:3:37: with scheme: https"),
    ("defaults: {scheme: https}", "", "keepwarm.yaml:3:20: with scheme: https"),
    ("", "upstreams: [{match: a.test, scheme: https}]", "shop.yaml:1:37: with scheme: https"),
    ("x-a: &a {scheme: https}\nupstreams: [{match: a.test, <<: *a}]", "", "with scheme: https"),
    ("", "upstreams: [{match: a.test, scheme: '${UNSET}'}]", "UNSET"),
    ("", "upstreams: [{match: a.test, sheme: https}]", "sheme"),
    ("", "upstreams: [", "shop.yaml:"),
])
def test_it_refuses_unless_no_rule_upgrades_to_tls(write, main, drop_in, cause):
    result = run_cli(*write(main, drop_in), "echo", "ran")
    assert (result.returncode, result.stdout) == (1, "")
    assert "not running echo direct" in result.stderr and cause in result.stderr


@pytest.mark.parametrize("hidden", ["keepwarm.yaml", "conf.d", "conf.d/shop.yaml"])
def test_it_refuses_if_this_user_cannot_read_every_file(write, tmp_path, cleanup, hidden):
    start = write()
    (tmp_path / hidden).chmod(0)
    cleanup.callback((tmp_path / hidden).chmod, 0o700)
    without_privilege = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] * (os.geteuid() == 0)
    result = subprocess.run([*without_privilege, BINARY, *start, "echo", "ran"], text=True,
                            capture_output=True)
    assert (result.returncode, result.stdout) == (1, "") and "Permission denied" in result.stderr


def test_a_running_daemon_is_used_and_one_that_is_shutting_down_is_not(proxy, origin, tmp_path):
    def show_proxy(folder=tmp_path / "files"):
        return proxy.cli("exec", "--or-direct", "-c", "/dev/null", "--dir", folder, "sh", "-c",
                         "echo via $http_proxy")

    assert show_proxy().stdout == f"via {proxy.url}\n"
    assert show_proxy("/dev/null").returncode == 1
    gate = Gate()
    origin.script(gate.then(respond()))
    client = proxy.start_request("GET", origin.url)
    gate.wait_for()
    proxy.process.terminate()
    wait_until(lambda: proxy.admin("/healthz").status == 503)
    assert show_proxy().stdout == "via\n"
    gate.open()
    assert client.response().status == 200
    proxy.process.wait()
