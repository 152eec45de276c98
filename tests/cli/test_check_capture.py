"""What `check` says about the `capture` section."""

import json

import pytest

from support import run_cli


@pytest.fixture
def check(tmp_path):
    def run(text, *args):
        (tmp_path / "keepwarm.yaml").write_text(text)
        return run_cli("check", "-c", tmp_path / "keepwarm.yaml", *args)
    return run


def test_settings_are_printed(check):
    text = "capture: {users: [root, 61234], groups: root, except: 10.1.2.3/8}"
    assert json.loads(check(text, "--json").stdout)["capture"] == {
        "users": ["root", 61234], "groups": ["root"], "ports": [80, 443], "except": ["10.0.0.0/8"],
        "port": 3182}


@pytest.mark.parametrize("text, cause", [
    ("capture: {users: no-such-user}", "there is no user"),
    ("capture: {groups: no-such-group}", "there is no group"),
    ("capture: {users: any}", "the word for everybody is all"),
    ("capture: {users: all, ports: []}", "capture.ports is empty"),
    ("capture: {users: all, port: 0}", "not a port"),
    ("capture: {users: all, port: 3180}", "capture.port clashes with 127.0.0.1:3180"),
    ("{capture: {users: all}, admin: '[::]:3182'}", "capture.port clashes"),
    (f"capture: {{users: {list(range(300))}}}", "more than 256 items"),
])
def test_mistake_is_named_with_its_place(check, text, cause):
    result = check(text)
    assert result.returncode == 1 and "keepwarm.yaml:1:" in result.stderr and cause in result.stderr


def test_port_is_free_while_capture_is_off(check):
    assert check("listen: 3182").returncode == 0


def test_scheme_https_draws_no_warning(check):
    result = check("capture: {users: all}\nupstreams: [{match: a.test, scheme: https}]")
    assert (result.returncode, result.stderr) == (0, "")
