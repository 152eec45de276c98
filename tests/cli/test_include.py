"""`include`: rules in drop-in files."""

import itertools
import json
import os
import random
import shutil
import subprocess

import pytest

from support import BINARY, run_cli

INCLUDE = "include: conf.d/*.yaml\n"


def rules(*each):
    """One rule a line, from line 2."""
    listed = [{"match": rule} if isinstance(rule, str) else rule for rule in each]
    return "upstreams:\n" + "".join(f"  - {json.dumps(rule)}\n" for rule in listed)


def save(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)


@pytest.fixture
def check(tmp_path):
    """check(main, {name: text}, *args) saves the files, with the others in conf.d, and checks."""
    def run(main, drop_ins, *args):
        save(tmp_path, {"keepwarm.yaml": main})
        save(tmp_path / "conf.d", drop_ins)
        return run_cli("check", "-c", tmp_path / "keepwarm.yaml", *args)
    return run


def names(result):
    assert (result.returncode, result.stderr) == (0, "")
    return [rule["name"] for rule in json.loads(result.stdout)["upstreams"]]


def test_drop_ins_come_first_in_name_order_and_inherit_the_defaults(check):
    result = check("include: [conf.d/2*, conf.d/*.yaml, '*.yaml', none/*.yaml, none.yaml]\n"
                   "defaults: {max_per_route: 7}\n" + rules("main"),
                   {"20-b.yaml": rules("b", "c"), "10-a.yaml": rules("a"), "empty.yaml": "# no\n",
                    "anchors.yaml": "x-rule: &rule {match: d}\nupstreams: [*rule]\n"}, "--json")
    assert names(result) == ["a", "b", "c", "d", "main"]
    assert {rule["max_per_route"] for rule in json.loads(result.stdout)["upstreams"]} == {7}


def test_drop_in_does_not_rename_the_main_files_rules(check):
    main = INCLUDE + rules({"match": "a", "listen": 9001}, {"match": "a", "listen": 9002})
    assert names(check(main, {"b.yaml": rules("b")}, "--json")) == ["b", "a", "a#2"]


@pytest.mark.parametrize("pattern", ["conf.d/*", "conf.d/*.yaml"])
def test_leftovers_folders_and_masked_files_are_skipped(check, tmp_path, pattern):
    leftovers = ["a.yaml~", "#a.yaml#", ".a.yaml.swp", "._a.yaml", "a.yaml.dpkg-old", "a.yaml.bak",
                 "a.yaml.rpmnew", "a.yaml.ucf-dist", "a.yaml.orig", "..data/a.yaml", "d.yaml/a"]
    save(tmp_path / "conf.d", dict.fromkeys(leftovers, "not: valid"))
    (tmp_path / "conf.d/.#a.yaml").symlink_to("user@host.1234")
    (tmp_path / "conf.d/masked.yaml").symlink_to("/dev/null")
    drop_ins = {"a.yaml": rules("a"), "b.rpm.yaml": rules("b")}
    assert names(check(f"include: {pattern}", drop_ins, "--json")) == ["a", "b"]


def test_yml_file_that_the_pattern_misses_draws_a_warning(check):
    assert "a.yml is not read; rename it" in check(INCLUDE, {"a.yml": rules("a")}).stderr
    assert names(check("include: [conf.d/*.yaml, conf.d/*.yml]", {}, "--json")) == ["a"]


@pytest.mark.parametrize("pattern", ["conf.d/*.{yaml,yml}", "conf.d/a.yaml, conf.d/b.yaml",
                                     "conf.d/*.yaml more/*.yaml", "conf.d\\*.yaml"])
def test_pattern_that_could_never_match_draws_a_warning(check, pattern):
    result = check(f"include: {pattern}\n", {"a.yaml": rules("a")})
    assert result.returncode == 0 and ":1:10: include: the pattern matches nothing" in result.stderr


def test_main_files_folder_is_not_a_pattern(tmp_path):
    save(tmp_path / "[prod] *", {"keepwarm.yaml": INCLUDE, "conf.d/a.yaml": rules("a")})
    result = run_cli("check", "-c", "keepwarm.yaml", "--json", cwd=tmp_path / "[prod] *")
    assert names(result) == ["a"]


@pytest.mark.parametrize("text, error", [
    ("upstreams:\n  - match: a\n    ttl: soon\n", "b.yaml:3:10: ttl: "),
    ("upstreams:\n\t- match: a\n", "b.yaml:2:1: invalid YAML"),
    ("upstreams:\n  - match: a\n    min_idle: 5000\n", "b.yaml:3:15: min_idle (5000) is above"),
    ("upstreams:\n  - match: a\n    tls: {ca_file: no.pem}\n", "b.yaml:3:20: cannot read ca_file"),
    ("upstreams:\n  - match: a\n    listen: 3180\n", "b.yaml:3:13: listen 127.0.0.1:3180 clashes"),
    ("\ndefaults: {ttl: 1s}\n", "b.yaml:2:1: an included file holds only upstreams"),
    ("include: more.yaml\n", "b.yaml:1:1: an included file holds only upstreams"),
    ("- match: a\n", "b.yaml:1:1: an included file starts with the line upstreams:"),
    ("upstream: []\n", "b.yaml:1:1: an included file holds only upstreams"),
    ("capture: {ports: [1]}\n", "b.yaml:1:11: an included file may only add to capture.users"),
    ("capture: {users: [nosuch]}\n", "b.yaml:1:19: users: there is no user"),
    ("ca: {cert_file: a.pem}\n", "b.yaml:1:17: cert_file needs key_file"),
    ("upstreams:\nupstreams:\n", "b.yaml:2:1: duplicate key"),
])
def test_error_names_its_own_file_and_line(check, tmp_path, text, error):
    result = check(INCLUDE + rules("main"), {"a.yaml": rules("first"), "b.yaml": text})
    assert result.returncode == 1 and result.stderr.startswith(f"{tmp_path}/conf.d/{error}")


def test_message_about_two_files_names_both(check, tmp_path):
    main, drop_in = tmp_path / "keepwarm.yaml", tmp_path / "conf.d/a.yaml"
    result = check(INCLUDE + rules("a"), {"a.yaml": rules("*")})
    assert f"{main}:3:15: a never gets this far: the rule on line 2 of {drop_in} " in result.stderr
    result = check(INCLUDE + rules({"name": "n", "match": "b"}),
                   {"a.yaml": rules({"name": "n", "match": "a"})})
    assert result.stderr.startswith(f"{main}:3:") and f"line 2 of {drop_in}\n" in result.stderr


def test_url_shows_the_file_of_its_rule(check, tmp_path):
    drop_ins = {"a.yaml": rules({"match": "a", "retry": "never"})}
    output = check(INCLUDE + "defaults: {ttl: 1s}", drop_ins, "--lines", "http://a/").stdout
    assert f"file:     {tmp_path}/conf.d/a.yaml, line 2\n" in output
    assert f" a, line 2 of {tmp_path}/conf.d/a.yaml\n" in output and " defaults, line 2\n" in output


def test_relative_paths_start_at_the_drop_ins_folder(check, tmp_path, ca):
    save(tmp_path / "conf.d", {"keys/ca.pem": open(ca.file).read()})
    result = check(INCLUDE, {"a.yaml": rules({"match": "a", "tls": {"ca_file": "keys/ca.pem"}})},
                   "--json")
    [rule] = json.loads(result.stdout)["upstreams"]
    assert rule["tls"]["ca_file"] == f"{tmp_path}/conf.d/keys/ca.pem"


@pytest.mark.parametrize("make, cause", [
    (os.mkfifo, "is not a regular file"), (os.mkdir, "is a folder; add /*.yaml"),
    (lambda path: os.symlink("gone", path), "No such file")], ids=["pipe", "folder", "link"])
def test_what_is_not_a_file_is_refused(check, tmp_path, make, cause):
    make(tmp_path / "other")
    result = check("\ninclude: other", {})
    assert result.returncode == 1 and ":2:10: include: " in result.stderr and cause in result.stderr


@pytest.mark.parametrize("pattern, closed", [
    ("conf.d/*.yaml", "conf.d"), ("conf.d/*.yaml", "conf.d/a.yaml"), ("'*/a.yaml'", "conf.d")])
def test_what_may_not_be_read_is_an_error_and_not_empty(tmp_path, pattern, closed):
    save(tmp_path, {"keepwarm.yaml": f"include: {pattern}", "conf.d/a.yaml": rules("a")})
    (tmp_path / closed).chmod(0)
    powerless = ["setpriv", "--bounding-set=-all"] if os.geteuid() == 0 else []
    result = subprocess.run([*powerless, BINARY, "check", "-c", tmp_path / "keepwarm.yaml"],
                            capture_output=True, text=True)
    (tmp_path / closed).chmod(0o700)
    assert result.returncode == 1 and "Permission denied" in result.stderr


@pytest.mark.parametrize("text, limit", [
    ("#" * 1_500_000, "limit of 4 MiB"),
    ("upstreams:\n" + "-\n" * 20_000, "more than 50000 rules"),
    (f"x-a: &a {'a' * 4000}\nx-b: [{'*a,' * 1500}]", "limit of 16 MiB"),
], ids=["size", "rules", "aliases"])
def test_limits_cover_all_files_together(check, text, limit):
    assert check(INCLUDE + text, {"a.yaml": text}).returncode == 0
    result = check(INCLUDE + text, {"b.yaml": text})
    assert result.returncode == 1 and limit in result.stderr


@pytest.mark.parametrize("key, value", [("deny", True), ("users", ["root"])])
def test_drop_in_may_not_take_a_host_from_a_restricted_rule(check, tmp_path, key, value):
    result = check(INCLUDE + rules({"match": "*.corp.test:22", key: value}),
                   {"a.yaml": rules("other.test", "db.corp.test")})
    assert result.returncode == 1 and f"which has {key};" in result.stderr
    assert result.stderr.startswith(f"{tmp_path}/conf.d/a.yaml:3:15: db.corp.test would take "
                                    f"db.corp.test:22 from the rule on line 3 of {tmp_path}/keep")


def test_drop_ins_add_to_the_captured_users(check):
    drop_ins = {"a.yaml": "capture: {users: [2, 1]}", "b.yaml": "capture: {users: 3}",
                "c.yaml": "capture: {users: []}"}
    result = check(INCLUDE + "capture: {users: [1]}", drop_ins, "--json")
    assert json.loads(result.stdout)["capture"]["users"] == [1, 2, 3]


def test_only_one_file_may_set_the_ca(check, tmp_path):
    run_cli("ca", "init", "--dir", tmp_path / "conf.d/ca", "a.test")
    ca = "ca: {cert_file: ca/ca.pem, key_file: ca/ca.key}\n"
    main = INCLUDE + rules({"match": "a.test", "intercept": True})
    assert check(main + "ca:\n", {"a.yaml": ca}).returncode == 0
    assert f"a.yaml:1:1: ca is already set on line 1 of {tmp_path}/keepwarm.yaml" in check(
        ca + main, {}).stderr
    assert "b.yaml:1:1: ca is already set on line 1 of " in check(main, {"b.yaml": ca}).stderr


def test_drop_in_may_add_to_an_allow_list(check):
    result = check(INCLUDE + "defaults: {deny: true}",
                   {"a.yaml": rules({"match": "a", "deny": False})}, "http://a/")
    assert "requests: pooled" in result.stdout


def test_drop_in_is_refused_exactly_when_a_denied_request_would_reach_it(check):
    def covers(pattern, host, port):
        name, _, only = pattern.partition(":")
        is_named = host.endswith(name[1:]) if name[0] == "*" else host == name
        return is_named and only in ("", port)

    patterns = [host + port for host in ("*", "*.t", "*.a.t", "a.t", "b.a.t")
                for port in ("", ":1", ":2")]
    requests = list(itertools.product(("z", "z.t", "a.t", "z.a.t", "b.a.t"), "123"))
    seeded, seen = random.Random(1), set()
    for _ in range(80):
        main = [{"match": match, "deny": seeded.random() < .5}
                for match in seeded.sample(patterns, 3)]
        added = seeded.choice(patterns)
        takes = any(next((rule["deny"] for rule in main if covers(rule["match"], *request)), False)
                    for request in requests if covers(added, *request))
        result = check(INCLUDE + rules(*main), {"a.yaml": rules(added)})
        assert (result.returncode, "would take" in result.stderr) == (takes, takes), (main, added)
        seen.add(takes)
    assert seen == {True, False}


def test_reload_of_drop_ins_is_all_or_nothing(keepwarm, origin):
    proxy = keepwarm({"include": "conf.d/*.yaml"})
    save(proxy.folder, {"conf.d/a.yaml": rules({"match": origin.authority, "deny": True}),
                        "conf.d/b.yaml": "upstreams: 1"})
    refusal = proxy.admin("/reload", "POST")
    assert refusal.status == 400 and "conf.d/b.yaml:1:12: " in refusal.text
    assert proxy.get(origin).status == 200

    (proxy.folder / "conf.d/b.yaml").unlink()
    assert (proxy.admin("/reload", "POST").status, proxy.get(origin).status) == (200, 403)
    shutil.rmtree(proxy.folder / "conf.d")
    assert (proxy.admin("/reload", "POST").status, proxy.get(origin).status) == (200, 200)


def test_commands_that_only_find_the_daemon_read_no_drop_in(keepwarm):
    proxy = keepwarm({"include": "conf.d/*.yaml"})
    save(proxy.folder, {"conf.d/a.yaml": "not: [valid"})
    assert run_cli("stats", "-c", proxy.config_file).returncode == 0
