"""The man pages, completion and sidecar manifest keep up with the program."""

import json
import re
import subprocess

import pytest
import yaml

from support import BINARY, ROOT, run_cli

COMPLETE = """
source /usr/share/bash-completion/bash_completion
source "$1"
shift
COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)) COMP_LINE=$*
COMP_POINT=${#COMP_LINE}
_keepwarm "$1"
printf '%s\\n' "${COMPREPLY[@]}"
"""


def manual(source):
    result = subprocess.run(["groff", "-man", "-ww", "-Tascii", "-P-cbou", "-rLL=200n"],
                            input=source, capture_output=True, text=True, check=True)
    assert result.stderr == ""
    return result.stdout


def made_from(markdown):
    return manual(subprocess.check_output([ROOT / "man/from_markdown.py", markdown], text=True))


def test_every_command_and_option_is_in_the_manual():
    page = manual((ROOT / "man/keepwarm.1").read_text())
    for command in re.findall(r"^  (\w+)  ", run_cli("--help").stdout, re.MULTILINE):
        assert re.search(rf"^ +{command}\b", page, re.MULTILINE), command
        for option in re.findall(r"^ +(?:-., )?(--\S+)", run_cli(command, "-h").stdout, re.M):
            assert option in page, f"{command} {option}"


def test_every_setting_is_in_the_manual():
    def keys(settings, prefix=""):
        for key, value in settings.items():
            if isinstance(value, dict) and value:
                yield from keys(value, "" if key == "defaults" else f"{key}.")
            else:
                yield prefix + key

    page = made_from(ROOT / "docs/configuration.md")
    every = set(keys(json.loads(run_cli("check", "--json", "-c", "/dev/null").stdout)))
    assert len(every) > 40
    assert {key for key in every if not re.search(rf"(^ {{7}}|, ){key}\b", page, re.M)} == set()


def test_file_manual_has_every_word_of_its_source_and_no_markup():
    source = ROOT / "docs/configuration.md"
    page = made_from(source)
    text = re.sub(r"\]\(.*?\)|```\w*|\| Meaning \|", "", source.read_text())
    assert set(re.findall(r"\w+", text.lower())) <= set(re.findall(r"\w+", page.lower()))
    assert re.findall(r"`|\]\(|\*\*|\|", page) == []


def test_text_that_means_something_to_roff_stays_text(tmp_path):
    (tmp_path / "page.md").write_text("# T\n\n.so `a\\fb` it's\n\n```\n'x\n\n.y -z\n```\n")
    assert ".so a\\fb it's 'x .y -z" in " ".join(made_from(tmp_path / "page.md").split())


@pytest.mark.parametrize("typed, offered", [
    ("st", "stats"),
    ("--lo", "--log-level"),
    ("--log-level w", "warn"),
    ("-c file.yaml ch", "check"),
    ("stats --w", "--watch"),
    ("add --d", "--dry-run"),
    ("remove -c a.yaml ", "api.test"),
    ("ca ", "init trust"),
    ("ca trust a.t", "a.txt"),
    ("ca init --d", "--dir --days"),
    ("check -c a", "a.yaml"),
    ("exec -- mktem", "mktemp"),
])
def test_completion(tmp_path, typed, offered):
    (tmp_path / "a.yaml").touch()
    (tmp_path / "a.txt").touch()
    (tmp_path / "conf.d").mkdir()
    (tmp_path / "conf.d/keepwarm-add.yaml").write_text('    "api.test": []\n')
    result = subprocess.run(["bash", "-c", COMPLETE, "bash", ROOT / "completion/keepwarm.bash",
                             BINARY, *typed.split(" ")],
                            cwd=tmp_path, capture_output=True, text=True)
    assert set(result.stdout.split()) == set(offered.split())


def test_sidecar_manifest_holds_a_valid_configuration(tmp_path):
    config_map, _ = yaml.safe_load_all((ROOT / "conf/sidecar.yaml").read_text())
    (tmp_path / "keepwarm.yaml").write_text(config_map["data"]["keepwarm.yaml"])
    result = run_cli("check", "-c", tmp_path / "keepwarm.yaml")
    assert (result.returncode, result.stderr) == (0, "")


def test_sidecar_manifest_is_valid_with_its_capture_lines(tmp_path):
    manifest = re.sub(r"(?m)^#\+", "", (ROOT / "conf/sidecar.yaml").read_text())
    config_map, deployment = yaml.safe_load_all(manifest)
    sidecars = deployment["spec"]["template"]["spec"]["initContainers"]
    assert [container["name"] for container in sidecars] == ["keepwarm", "capture"]
    (tmp_path / "keepwarm.yaml").write_text(config_map["data"]["keepwarm.yaml"])
    result = run_cli("check", "-c", tmp_path / "keepwarm.yaml")
    assert (result.returncode, result.stderr) == (0, "")
