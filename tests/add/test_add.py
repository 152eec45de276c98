"""`keepwarm add` and `keepwarm remove`, with no systemd."""

import json
import os
import pathlib
import signal
import subprocess

import pytest

from support import Client, respond, wait_until
from support.capture import FAR, HOST, ip, nft
from support.certs import Authority
from support.private_host import FILE, SITE, as_uid
from support.users import NOBODY, WWW_DATA

PAY = "pay.example.test"
DROP_IN = f"{SITE}/conf.d/keepwarm-add.yaml"


def is_pooled(host, name=HOST, way="-x 127.0.0.1:3180"):
    """Fails unless the call works."""
    return "keepwarm" in host.run(
        f"{as_uid(WWW_DATA)} curl -sSv {way} https://{name}/ 2>&1 | grep 'issuer:'")


def daemon_settings():
    with Client(3181) as admin:
        return json.loads(admin.get("/config").text)


def test_hosts_are_added_once_and_removed_without_a_trace(host, vendor):
    host.start_daemon()
    clean = host.files()
    steps = host.keepwarm(f"add --dry-run {HOST}")
    assert host.files() == clean and len(steps.splitlines()) == 6
    assert host.run(f"umask 077; keepwarm add {HOST} -c {FILE}").startswith(steps)
    assert vendor.requests == [] and is_pooled(host) and not is_pooled(host, PAY)
    host.run(f"{as_uid(NOBODY)} cat {SITE}/added/root.key", code=1)
    host.run(f"{as_uid(WWW_DATA)} cat {SITE}/added/ca-1/ca.key", code=1)

    added = host.files()
    assert "Nothing needed to change" in host.keepwarm(f"add {HOST.upper()}.")
    assert "not among the added" in host.keepwarm(f"remove {PAY}")
    assert host.files() == added
    assert "certificate" not in host.keepwarm("doctor")

    assert "trust store" not in host.keepwarm(f"add {PAY} '*.other.test'")
    assert is_pooled(host) and is_pooled(host, PAY)
    host.keepwarm(f"remove {HOST} '*.other.test'")
    assert not is_pooled(host) and is_pooled(host, PAY)
    assert HOST not in host.run(f"openssl x509 -text -in {SITE}/added/ca-*/ca.pem")
    host.keepwarm(f"remove {PAY}")
    assert host.files() == clean and not is_pooled(host, PAY)
    assert "Nothing needed to change" in host.keepwarm("remove --all")


def test_it_says_what_to_start_and_capture_follows_the_drop_in(host):
    clean = host.files()
    lines = host.keepwarm(f"add {HOST} --user www-data").splitlines()
    daemon, capture = [line for line in lines if line.startswith("  ")]
    host.start(daemon)
    capturing = host.start(capture)
    wait_until(lambda: host.run(f"keepwarm stats --json -c {FILE} || true").count('"active": true'))
    assert is_pooled(host, way="")
    assert "through the proxy" not in host.keepwarm(f"add {PAY} --user daemon")
    host.keepwarm(f"remove {HOST}")
    assert daemon_settings()["capture"]["users"] == ["daemon"]

    assert "rules and routes remain" in host.keepwarm("remove --all", code=1)
    assert not is_pooled(host, PAY, way="")
    capturing.terminate()
    capturing.wait()
    host.keepwarm("remove --all")
    assert (host.files(), nft("list", "ruleset")) == (clean, "") and "fwmark" not in ip("rule")


def interrupt(host, command, step, whom, number=signal.SIGKILL):
    """Signals once that step is printed, and waits for every process of the command."""
    with host.popen(host.command(command), stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT) as process:
        next(line for line in process.stdout if line.startswith(step))
        children = pathlib.Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text()
        try:
            if whom == "all":
                process.send_signal(signal.SIGSTOP)
            for worker in children.split() * (whom != "command"):
                (os.killpg if whom == "all" else os.kill)(int(worker), number)
        except ProcessLookupError:
            pass
        if whom != "worker":
            process.send_signal(number)
        return process.stdout.read()


STEPS = ["Make a CA", "Put the root", "Write", "Reload", "Check"]


@pytest.mark.parametrize("whom, number, steps", [
    ("command", signal.SIGINT, STEPS[2:3]), ("command", signal.SIGKILL, STEPS),
    ("worker", signal.SIGKILL, STEPS[1::2]), ("all", signal.SIGKILL, STEPS[1:3])])
def test_interrupted_add_is_all_or_nothing(host, whom, number, steps):
    host.start_daemon()
    clean, settings = host.files(), daemon_settings()
    for step in steps:
        output = interrupt(host, f"add {HOST}", step, whom, number)
        pooled = is_pooled(host)
        # With nobody left to undo it, as after a power cut, the next command finishes the job.
        if whom == "all" and step in STEPS[1::2]:
            host.keepwarm(f"add {HOST}")
            pooled = is_pooled(host)
            assert pooled
        if whom == "all" or pooled:
            host.keepwarm("remove --all")
        assert (host.files(), daemon_settings()) == (clean, settings), step + output


def test_failed_add_of_a_second_host_leaves_the_first_as_it_was(host):
    host.start_daemon()
    host.keepwarm(f"add {HOST}")
    host.configure(defaults={"users": ["www-data"]})
    added = host.files()
    output = host.keepwarm(f"add {PAY}", code=1)
    assert "denied" in output and "Nothing has changed" in output and host.files() == added

    host.configure(defaults={"ttl": "soon"})
    added = host.files()
    for command in (f"add {PAY}", "remove --all"):
        output = host.keepwarm(command, code=1)
        assert "ttl: " in output and "Nothing has changed" in output
        assert host.files() == added and is_pooled(host)

    host.configure()
    interrupt(host, "remove --all", "Take the root", "worker")
    assert "keepwarm-" not in host.files() and not is_pooled(host)


def test_operators_rule_keeps_its_settings_and_gets_the_ca(host):
    host.configure(upstreams=[{"match": HOST, "max_per_route": 7}])
    host.start_daemon()
    assert "Put `intercept: true` in that rule" in host.keepwarm(f"add {HOST}", code=1)
    host.configure(upstreams=[{"match": HOST, "max_per_route": 7, "intercept": True}])
    host.keepwarm(f"add {HOST}")
    assert [rule["max_per_route"] for rule in daemon_settings()["upstreams"]] == [7]
    assert "take `intercept` out" in host.keepwarm("remove --all", code=1)
    assert is_pooled(host)
    host.configure(upstreams=[{"match": HOST, "max_per_route": 7}])
    host.keepwarm(f"add {PAY}")
    assert not is_pooled(host)


def test_host_that_is_added_with_no_user_keeps_the_captured_ones(host):
    for command in (f"add {HOST} --user www-data", f"add {PAY}", f"remove {HOST}"):
        host.keepwarm(command)
    assert json.loads(host.keepwarm("check --json"))["capture"]["users"] == ["www-data"]


def test_operators_ca_is_used_if_it_is_trusted_and_covers_the_host(host):
    host.run(f"""cd {SITE}; keepwarm ca init --root root --dir ca {HOST}; chown -R {NOBODY} ca""")
    host.configure(ca={"cert_file": "ca/ca.pem", "key_file": "ca/ca.key"})
    host.start_daemon()
    assert f"ca init --root ROOT --dir {SITE}/ca '{PAY}'" in host.keepwarm(f"add {PAY}", code=1)
    host.run(host.keepwarm(f"add {HOST}", code=1).splitlines()[-1])
    trusting = host.files()
    host.keepwarm(f"add {HOST}")
    assert is_pooled(host)
    host.keepwarm("remove --all")
    assert host.files() == trusting


def test_what_it_cannot_do_is_refused_with_the_cure(host):
    def refusal(arguments=HOST, code=1, **settings):
        host.configure(**settings)
        before = host.files()
        output = host.keepwarm(f"add {arguments}", code)
        assert host.files() == before
        return output

    assert "\n  include: conf.d/*.yaml" in refusal(include=[])
    assert "would hide the settings" in refusal(upstreams=[{"match": "*", "parent": "http://a:1"}])
    assert "would hide the settings" in refusal("'*.example.test'", upstreams=[{"match": HOST}])
    assert "denies" in refusal(upstreams=[{"match": HOST, "deny": True}])
    assert "deny: false" in refusal(defaults={"deny": True})
    assert "no user" in refusal(f"{HOST} --user nosuch")
    assert "capture.ports" in refusal(f"{HOST}:8443 --user www-data")
    assert "any site" in refusal("'*'", code=2)
    assert "as root" in host.run(f"{as_uid(WWW_DATA)} keepwarm add {HOST} -c {FILE}", code=1)
    assert "--all" in host.keepwarm("remove", code=2)
    host.configure(admin="off")
    assert "Nothing needed" in host.keepwarm("remove --all")
    host.configure()
    host.start_daemon(uid=0)
    assert "could read the root's key" in refusal()
    assert "no daemon answers" in refusal(admin=3999)


def test_edit_of_the_drop_in_is_not_overwritten(host):
    host.keepwarm(f"add {HOST}")
    host.run(f"echo '    users: [root]' >>{DROP_IN}")
    assert "was edited" in host.keepwarm(f"add {PAY}", code=1)


def test_folder_that_another_user_could_swap_is_refused(host):
    before = host.files()
    for change in (f"chown {NOBODY} {SITE}", f"chown 0 {SITE}; chmod 777 /etc"):
        host.run(change)
        assert "another user can write to /etc" in host.keepwarm(f"add {HOST}", code=1)
        assert host.files() == before
        host.keepwarm("remove --all")


def test_rule_that_would_fail_every_call_is_refused(host, ca, tmp_path):
    host.start_daemon()
    host.run(f"cat >{SITE}/stranger.pem <{Authority(tmp_path).file}")
    host.run(f"cat >{SITE}/vendor.pem <{ca.file}")
    rule = {"match": HOST, "intercept": True}
    wrong = {"tls": {"ca_file": "stranger.pem"}}
    for settings, cause in (
            ({"upstreams": [{**rule, **wrong}]}, "tls.ca_file"),
            ({"defaults": wrong}, "tls.ca_file"),
            ({"upstreams": [{**rule, "users": ["root"]}, {**rule, **wrong}]}, "tls.ca_file"),
            ({"upstreams": [{**rule, "intercept": "always", "connect_to": f"{FAR}:446"}]},
             "refused")):
        host.configure(**settings)
        before = host.files()
        output = host.keepwarm(f"add {HOST}", code=1)
        assert "would fail" in output and cause in output and host.files() == before

    host.configure(upstreams=[{**rule, "tls": {"cert_file": "vendor.pem"}}])
    assert "needs key_file" in host.keepwarm(f"add {HOST}", code=1)
    host.configure(upstreams=[{**rule, "tls": {"ca_file": "vendor.pem"}}])
    host.keepwarm(f"add {HOST}")
    assert is_pooled(host)


def test_advice_for_an_added_host_can_be_followed(host, vendor):
    host.start_daemon()
    host.keepwarm(f"add {HOST}")
    vendor.default = respond(500)
    host.run(f"for _ in 1 2 3; do curl -s -x 127.0.0.1:3180 https://{HOST}/; done")
    [finding] = json.loads(host.keepwarm("doctor --json", code=1))["findings"]
    fix = finding["advice"].split("\n\n")[1]
    assert "conf.d/10-local.yaml" in fix
    host.path(f"{SITE}/conf.d/10-local.yaml").write_text(fix)
    host.keepwarm("reload")
    assert "10-local.yaml, line 2" in host.keepwarm(f"check https://{HOST}/") and is_pooled(host)
    host.keepwarm(f"add {PAY}")


def test_host_that_would_be_tunnelled_is_explained_and_not_added(host, network, make_origin, ca,
                                                                 tmp_path):
    stranger = Authority(tmp_path)
    with network.on_other_host():
        for port, tls in ((444, stranger.server_context(HOST)),
                          (445, ca.server_context(HOST, require_client_cert=True))):
            make_origin(host=FAR, port=port, tls=tls)
    host.start_daemon()
    host.keepwarm(f"add {PAY}")
    before = host.files()
    for port, cure in ((444, "tls.ca_file"), (445, "tls.cert_file"), (446, "host's name")):
        output = host.keepwarm(f"add {HOST}:{port}", code=1)
        assert cure in output and host.files() == before

    host.run(f"cat >{SITE}/stranger.pem <{stranger.file}")
    host.configure(upstreams=[
        {"match": f"{HOST}:444", "intercept": True, "tls": {"ca_file": "stranger.pem"}}])
    host.keepwarm(f"add {HOST}:444")
