"""`keepwarm check`, and the sample file and manual that describe the keys."""

import json
import re

import pytest
import yaml

from support import ROOT, run_cli

SAMPLE = ROOT / "conf/keepwarm.yaml"
RULES = """\
defaults:
  ttl: 90 sec
upstreams:
  - match: api.example.test
    name: payments
    scheme: https
    max_per_route: 20
  - match: "*.example.test"
    deny: yes
"""


@pytest.fixture
def check(tmp_path):
    """check(text, *args) saves the text or bytes as a file, and checks that."""
    def run(content, *args, **options):
        file = tmp_path / "keepwarm.yaml"
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        return run_cli("check", "-c", file, *args, **options)
    return run


def settings(result):
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout)


def flattened(section, prefix=""):
    pairs = {}
    for key, value in section.items():
        is_section = isinstance(value, dict) and value
        pairs.update(flattened(value, f"{prefix}{key}.") if is_section else {prefix + key: value})
    return pairs


def nested(pairs):
    section = {}
    for key, value in pairs.items():
        outer, _, inner = key.rpartition(".")
        (section.setdefault(outer, {}) if outer else section)[inner] = value
    return section


def test_valid_file_is_ok(check, tmp_path):
    result = check(RULES)
    assert (result.returncode, result.stdout) == (0, f"{tmp_path}/keepwarm.yaml: ok, 2 rules\n")


def test_error_gives_file_line_column_and_the_nearest_key(check, tmp_path):
    result = check(RULES.replace("max_per_route", "max_per_host"))
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr == (f'{tmp_path}/keepwarm.yaml:7:5: unknown key "max_per_host"; '
                             "did you mean max_per_route?\n")


IN_A_RULE = "upstreams:\n  - match: a.test\n    "
PROTECTIVE = {
    "": "listen admin allow socket_mode connect_ports",
    "capture:\n  ": "ports except",
    "defaults:\n  ": "users deny scheme parent retry abandoned_writes keep_host wire_log",
    "defaults:\n  tls:\n    ": "verify ca_file cert_file key_file server_name min_version legacy",
    IN_A_RULE: "users deny scheme parent connect_to tls",
}


@pytest.mark.parametrize("above, key", [
    (above, key) for above, keys in PROTECTIVE.items() for key in keys.split()])
def test_a_key_that_protects_something_needs_a_value(check, above, key):
    result = check(f"{above}{key}:\n      # - commented out\n\nvia: true\n")
    line = above.count("\n") + 1
    assert result.returncode == 1
    assert re.search(rf"yaml:{line}:\d+: {key} has no value", result.stderr)


@pytest.mark.parametrize("nothing", ["~", "null", "NULL", "''", "${EMPTY}", "${UNSET:-}", "[~]"])
def test_nothing_is_refused_however_it_is_written_in_a_drop_in(check, tmp_path, nothing):
    for key in ("users", "deny", "connect_to"):
        (tmp_path / "team.yaml").write_text(f"{IN_A_RULE}{key}: {nothing}\n")
        result = check("include: team.yaml", env={"EMPTY": ""})
        assert result.returncode == 1 and re.search(rf"team.yaml:3:\d+: {key}", result.stderr)


def test_other_keys_and_headings_may_be_bare(check):
    bare = "log:\nlimits:\nca:\ndefaults:\n  ttl:\n  tls:\nupstreams:\n"
    assert settings(check(bare, "--json")) == settings(check("", "--json"))


def test_warning_does_not_fail_the_check(check):
    result = check(RULES + "  - match: late.example.test\n")
    assert result.returncode == 0
    assert ":10:12: late.example.test never gets this far: the rule on line 8" in result.stderr


def test_url_shows_its_route_and_where_each_setting_is_from(check):
    output = check(RULES, "--lines", "HTTP://user:secret@API.example.test./pay").stdout
    rows = [re.split(r"(?:  +|: +)", line) for line in output.splitlines()]
    for row in (["route", "https://api.example.test:443"], ["rule", "payments"],
                ["max_per_route", "20", "payments, line 7"], ["ttl", "1m30s", "defaults, line 2"],
                ["tls.verify", "true", "built-in"]):
        assert row in rows
    assert "secret" not in output


@pytest.mark.parametrize("url, outcome", [
    ("http://a.example.test", "refused with 403"),
    ("https://api.example.test", "tunnelled and not pooled"),
    ("http://example.test", "rule:     defaults"),
])
def test_url_shows_what_becomes_of_requests(check, url, outcome):
    assert outcome in check(RULES, url).stdout


def test_file_named_without_the_option_is_wrong_usage():
    result = run_cli("check", "keepwarm.yaml")
    assert result.returncode == 2 and "-c FILE" in result.stderr


@pytest.mark.parametrize("path, cause", [
    ("/no/such/file", "No such file"), ("/", "Is a directory"), ("/dev/zero", "limit of 4 MiB")])
def test_unreadable_file_is_named(path, cause):
    result = run_cli("check", "-c", path)
    assert result.returncode == 1 and result.stderr.startswith(path) and cause in result.stderr


@pytest.mark.parametrize("saved", [
    RULES.encode("utf-8-sig"), RULES.encode("utf-16"), RULES.replace("\n", "\r\n"),
    RULES.replace("\n", "  \r").rstrip(), RULES.replace(": ", ":\t"),
    json.dumps(yaml.safe_load(RULES), indent="\t"),
], ids=["bom", "utf-16", "crlf", "cr", "tabs after colons", "json"])
def test_file_means_the_same_however_it_is_saved(check, saved):
    assert settings(check(saved, "--json")) == settings(check(RULES, "--json"))


def test_relative_paths_start_at_the_files_folder(check, tmp_path):
    found = settings(check("listen: unix:run/s\nlog: {access: '${NAME}.log'}", "--json",
                           env={"NAME": "app"}, cwd="/"))
    assert found["listen"] == [f"unix:{tmp_path}/run/s"]
    assert found["log"]["access"] == f"{tmp_path}/app.log"


def test_unusable_tls_file_is_blamed_on_its_own_line(check, ca):
    (cert, key), (_, other_key) = ca.issue(), ca.issue("other.example.test")
    text = "defaults:\n  tls:\n    ca_file: {}\n    cert_file: {}\n    key_file: {}\n"
    assert check(text.format(ca.file, cert, key)).returncode == 0
    assert ":3:14: cannot read ca_file" in check(text.format("missing", cert, key)).stderr
    assert ":4:16: cert_file" in check(text.format(ca.file, key, key)).stderr
    assert ":5:15: key_file" in check(text.format(ca.file, cert, other_key)).stderr


def test_commands_that_only_find_the_daemon_read_nothing_else(proxy, tmp_path):
    file = tmp_path / "secrets.yaml"
    file.write_text(f"admin: {proxy.admin_address}\ndefaults:\n  parent: ${{NOT_SET}}\n")
    assert "NOT_SET is not set" in run_cli("check", "-c", file).stderr
    assert run_cli("stats", "-c", file).returncode == 0


def test_sample_file_changes_only_include_and_its_examples_are_valid(check):
    defaults = settings(check("", "--json"))
    assert settings(run_cli("check", "-c", SAMPLE, "--json")) == {
        **defaults, "include": [f"{SAMPLE.parent}/conf.d/*.yaml"]}

    uncommented = re.sub(r"(?m)^( *)# (?=(- |  )?[a-z_]+:)", r"\1", SAMPLE.read_text())
    with_examples = settings(check(uncommented, "--json"))
    assert len(with_examples["upstreams"]) == 3
    assert with_examples["defaults"] == {**defaults["defaults"], "idle_timeout": "30s"}


def documented(heading):
    """The keys and defaults in the table under a heading of the manual."""
    section = (ROOT / "docs/configuration.md").read_text().split(f"\n## {heading}\n")[1]
    table = re.search(r"\| Key \| Default .*?\n\n", section, re.DOTALL)[0]
    return {key: yaml.safe_load(default)
            for key, default in re.findall(r"(?m)^\| `(\S+)` \| (?:`(.+?)` )?\|", table)}


def test_manual_lists_every_key_with_its_default(check):
    top, route, rule = map(documented, ("Top level", "Route settings", "Rules"))
    defaults = settings(check("", "--json"))
    everything = {**nested(top), "defaults": nested(route), "upstreams": []}
    assert flattened(everything).keys() == flattened(defaults).keys()
    assert settings(check(json.dumps(everything), "--json")) == defaults
    assert {key for key, value in flattened(everything).items() if value is None} == {
        key for key, value in flattened(defaults).items() if value is None}

    printed_rule = settings(check(RULES, "--json"))["upstreams"][0]
    assert {*rule, *route} == flattened(printed_rule).keys()
