"""The defaults that the man pages give are those of the program."""

import json
import re
import subprocess

import pytest
import yaml

from support import BINARY, ROOT, run_cli
from support.users import needs_root


@pytest.fixture
def settings(tmp_path):
    """settings(file) gives the settings of a file that holds this dict, in canonical form."""
    def load(content):
        (tmp_path / "keepwarm.yaml").write_text(json.dumps(content))
        result = run_cli("check", "--json", "-c", tmp_path / "keepwarm.yaml")
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)
    return load


def source(page):
    return (ROOT / "man" / page).read_text().replace(r"\-", "-")


def leaves(section, path=()):
    for key, value in section.items():
        if isinstance(value, dict) and value:
            yield from leaves(value, (*path, key))
        else:
            yield (*path, key), value


def test_every_default_in_the_file_manual_is_the_programs(settings):
    page = subprocess.check_output([ROOT / "man/from_markdown.py", ROOT / "docs/configuration.md"],
                                   text=True).replace(r"\-", "-")
    stated = dict(re.findall(r"(?m)^\.TP\n\\&\\fB(\S+)\\fR: \\fB(.*)\\fR$", page))
    stated["upstreams"] = "[]"  # it has a section, and no entry
    built_in, written = settings({}), {}
    for path, value in leaves(built_in):
        name = ".".join(path).removeprefix("defaults.")
        if name not in stated:
            assert value is None, f"{name} has a default that the manual doesn't give"
            continue
        section = written
        for key in path[:-1]:
            section = section.setdefault(key, {})
        section[path[-1]] = yaml.load(stated.pop(name), yaml.BaseLoader)
    assert stated == {}, "these are not settings"
    assert settings(written) == built_in


def test_default_addresses_in_the_command_manual_are_the_programs(settings):
    built_in = settings({})
    assert (f"By default the proxy is at {built_in['listen'][0]}, and the admin endpoint at "
            f"{built_in['admin']}.") in source("keepwarm.1")


def entries(command):
    return "".join(entry for entry in source("keepwarm.1").split(".TP\n")
                   if re.match(rf'\.BR? "?{command}\b', entry))


def test_defaults_of_options_are_the_same_in_the_help_and_the_manual():
    commands = re.findall(r"(?m)^  (\w+)  ", run_cli("--help").stdout)
    in_help = {(command, default) for command in commands
               for default in re.findall(r"\(default (\S+)\)", run_cli(command, "--help").stdout)}
    in_manual = {(command, default) for command in commands
                 for default in re.findall(r"(\w+) by default", entries(command))}
    assert len(in_help) >= 3 and in_manual == in_help


def test_default_user_of_capture_is_the_programs():
    [user] = re.findall(r"The default is (\S+) if", entries("capture"))
    assert f"the daemon's user is {user} if" in run_cli("capture", "--help").stdout


@needs_root
@pytest.mark.parametrize("uid", [1000, 0])
def test_default_folder_of_env_is_the_programs(proxy, uid):
    for_user, for_root = re.findall(r"(?m)^\.IR? (~?/\S+)", entries("env"))
    printed = subprocess.check_output(
        ["unshare", f"--map-user={uid}", f"--map-group={uid}", "--keep-caps", "--mount",
         "sh", "-c", 'mount -t tmpfs -o mode=755 none /var/lib && exec "$@"', "sh",
         "env", "-u", "XDG_STATE_HOME", "HOME=/var/lib/home",
         BINARY, "env", "--admin", proxy.admin_address], text=True)
    assert (for_user.replace("~", "/var/lib/home") if uid else for_root) + "/" in printed
