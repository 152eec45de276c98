"""`keepwarm exec` and `keepwarm env`, with real clients whose URLs say https://.

Only keepwarm can reach api.example.test, and it intercepts that host.
"""

import os
import pathlib
import pty
import shlex
import signal
import ssl
import subprocess

import pytest
import trustme

from support import BINARY, PATIENCE, hang_up, respond, run_cli, sequence
from support.daemon import environment
from support.interception import LocalCa

HOST = "api.example.test"
URL = f"https://{HOST}/"

SOURCES = {
    "streams.php": "<?php readfile($argv[1]);",
    "each.php": "<?php foreach (array_slice($argv, 1) as $url) "
                "echo @file_get_contents($url) ?: 'failed', ' ';",
    "sockets.php": """<?php
        $socket = stream_socket_client($argv[2]);
        $method = STREAM_CRYPTO_METHOD_TLS_CLIENT;
        echo stream_socket_enable_crypto($socket, true, $method) ? "starttls " : "failed ";
        readfile($argv[1]);
        echo stream_socket_client("tls://$argv[2]") ? " tls" : " failed";""",
    "in_turn.js": """
        const agent = new (require('https').Agent)({keepAlive: true, maxSockets: 1});
        for (const path of ['a', 'b', 'c']) {
          require('https').get(process.argv[2] + path, {agent}, (response) => response.resume())
              .on('error', (error) => console.log(error.message));
        }""",
    "axios.js": """
        const [url, cert, key] = process.argv.slice(2), {readFileSync} = require('fs');
        const httpsAgent = new (require('https').Agent)(
            {cert: readFileSync(cert), key: readFileSync(key)});
        (async () => {
          for (const maxRedirects of [5, 0]) {
            console.log((await require('axios').post(url, 'x', {httpsAgent, maxRedirects})).data);
          }
        })();""",
    "curl.php": "<?php curl_exec(curl_init($argv[1]));",
    "Get.java": """
        import java.net.*;
        import java.net.http.*;
        class Get {
            public static void main(String[] args) throws Exception {
                var uri = URI.create(args[args.length - 1]);
                System.out.print(args.length == 1
                    ? new String(uri.toURL().openStream().readAllBytes())
                    : HttpClient.newHttpClient().send(HttpRequest.newBuilder(uri).build(),
                                                      HttpResponse.BodyHandlers.ofString()).body());
                System.exit(0);
            }
        }""",
}
JAVA = "java -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData Get"
REFS = "a" * 40 + "\trefs/heads/main\n"

# Each prints the body at the URL that follows it.
CLIENTS = {
    "curl": "curl -sSf",
    "wget": "wget -nv -O- --tries=1",
    "python": "/usr/bin/python3 -S -c 'import sys, urllib.request as r; "
              "print(r.urlopen(sys.argv[1]).read().decode(), end=\"\")'",
    "php": "php streams.php",
    "ruby": "ruby --disable-gems -rnet/http -e 'print Net::HTTP.get(URI(ARGV[0]))'",
    "node": "node -e 'require(process.argv[1].split(\":\")[0])"
            ".get(process.argv[1], (response) => response.pipe(process.stdout))'",
    "java": JAVA,
}
OTHER_LIBRARIES = {
    "requests": "/usr/bin/python3 -c 'import sys, requests; "
                "print(requests.get(sys.argv[1]).text, end=\"\")'",
    "php-curl": "php curl.php",
    "lwp": "/usr/bin/perl -MLWP::UserAgent -e 'print LWP::UserAgent->new->get(shift)->content'",
    "fetch": "node -e 'fetch(process.argv[1]).then(async (r) => "
             "process.stdout.write(await r.text()))'",
    "java.net.http": f"{JAVA} HttpClient",
}


@pytest.fixture(scope="module")
def local_ca(tmp_path_factory):
    return LocalCa(tmp_path_factory.mktemp("local_ca"), HOST, root=tmp_path_factory.mktemp("root"))


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("programs")
    for name, text in SOURCES.items():
        (folder / name).write_text(text)
    return folder


@pytest.fixture
def proxy(keepwarm, tls_origin, ca, local_ca):
    to_origin = {"connect_to": tls_origin.authority, "scheme": "https", "tls": {"ca_file": ca.file}}
    return keepwarm({"ca": local_ca.section, "upstreams": [
        {"match": HOST, "intercept": True, **to_origin}, {"match": "*", **to_origin}]})


@pytest.fixture
def variables(tmp_path, ca):
    """A user with no settings of their own, on a system whose only root is the origins' CA."""
    cleared = ("CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "GIT_SSL_CAINFO", "AWS_CA_BUNDLE",
               "NODE_EXTRA_CA_CERTS", "NODE_OPTIONS", "JAVA_TOOL_OPTIONS", "SSL_CERT_DIR")
    return {**dict.fromkeys(cleared, ""), "HOME": str(tmp_path), "SSL_CERT_FILE": ca.file,
            "XDG_STATE_HOME": str(tmp_path / "my state"), "GIT_CONFIG_NOSYSTEM": "1",
            "RES_OPTIONS": "attempts:0"}  # the C library then sends no DNS query


@pytest.fixture
def shell(proxy, variables, programs):
    """shell(script, NAME=value) runs a script under `keepwarm exec`."""
    def run(script, **own):
        if JAVA in script and not (programs / "Get.class").exists():
            subprocess.run(["javac", "-J-XX:TieredStopAtLevel=1", programs / "Get.java"],
                           check=True)
        return proxy.cli("exec", "--", "sh", "-ec", script, env={**variables, **own}, cwd=programs,
                         timeout=5 * PATIENCE)
    return run


def closing_line(result):
    return result.stderr.splitlines()[-1]


@pytest.mark.parametrize("client", CLIENTS)
def test_twenty_fresh_processes_share_one_connection(shell, tls_origin, client):
    result = shell(f"for n in $(seq 20); do {CLIENTS[client]} {URL}; done")
    assert result.stdout == "ok" * 20, result.stderr
    assert tls_origin.opened == 1
    assert closing_line(result) == "keepwarm: 20 requests served, 1 upstream connection opened"


def test_twenty_gits_share_one_connection(shell, tls_origin):
    tls_origin.default = respond(body=REFS.encode())
    result = shell(f"for n in $(seq 20); do git ls-remote --heads {URL}shop.git; done")
    assert result.stdout == REFS * 20, result.stderr
    assert tls_origin.opened == 1


@pytest.mark.parametrize("client", {**CLIENTS, **OTHER_LIBRARIES})
def test_plain_intercepted_and_tunnelled_urls_all_work(shell, tls_origin, ca, client):
    command = {**CLIENTS, **OTHER_LIBRARIES}[client]
    # PHP reads until the origin closes.
    tls_origin.script(respond(), respond(), sequence(respond(), hang_up()))
    result = shell(f"for url in http://{HOST}/ {URL} https://other.example.test/; "
                   f"do {command} $url; done", NODE_EXTRA_CA_CERTS=ca.file)
    assert result.stdout == "ok" * 3, result.stderr
    # Only a handshake that offers HTTP/2 can tell whether the upstream has it.
    assert tls_origin.opened == 2 + (client in ("curl", "php-curl", "java.net.http"))
    assert "2 requests served" in closing_line(result)
    assert "1 tunnel not pooled" in closing_line(result)
    assert closing_line(result).endswith("run keepwarm doctor)")


@pytest.mark.parametrize("command", [CLIENTS["curl"], CLIENTS["node"], OTHER_LIBRARIES["fetch"],
                                     JAVA], ids=["curl", "node", "fetch", "java"])
def test_no_proxy_is_kept(shell, origin, command):
    result = shell(f"{command} {origin.url}", no_proxy=".example.org, 10.0.0.0/8,127.0.0.1")
    assert (result.stdout, len(origin.requests)) == ("ok", 1), result.stderr
    assert "no request arrived" in closing_line(result) and "no_proxy" in closing_line(result)


def forged_server(local_ca, name, folder):
    """A server with a certificate for `name`, made by someone who has stolen the daemon's key."""
    chain, key = (pathlib.Path(path).read_bytes() for path in local_ca.section.values())
    leaf = trustme.CA.from_pem(chain, key).issue_cert(name)
    (folder / name).write_bytes(leaf.private_key_and_cert_chain_pem.bytes() + chain)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / name)
    return context


@pytest.mark.parametrize("client", ["curl", "wget", "python", "php", "node", "java"])
def test_clients_hold_the_intermediate_to_its_hosts(shell, proxy, local_ca, make_origin, tmp_path,
                                                    client):
    servers = {name: make_origin(tls=forged_server(local_ca, name, tmp_path))
               for name in (HOST, "bank.example.test")}
    for server in servers.values():
        server.default = then_close()
    assert proxy.reload({"ca": local_ca.section, "upstreams": [
        {"match": name, "connect_to": server.authority}
        for name, server in servers.items()]}).status == 200
    shell(f"for host in {' '.join(servers)}; do {CLIENTS[client]} https://$host/; done")
    assert proxy.stats()["total"]["tunnels"] == 2
    assert [len(server.requests) for server in servers.values()] == [1, 0]


@pytest.mark.parametrize("client", ["wget", "java"])
def test_an_intermediate_for_one_address_serves_that_one_alone(shell, proxy, tls_origin, ca,
                                                               make_origin, tmp_path, client):
    narrow = LocalCa(tmp_path / "ca", "127.0.0.1", root=tmp_path / "root")
    forged = make_origin(tls=forged_server(narrow, "127.0.0.2", tmp_path))
    assert proxy.reload({"ca": narrow.section, "upstreams": [
        {"match": "127.0.0.1", "intercept": True, "tls": {"ca_file": ca.file}},
        {"match": "127.0.0.2", "connect_to": forged.authority}]}).status == 200
    result = shell(f"{CLIENTS[client]} {tls_origin.url}; {CLIENTS[client]} https://127.0.0.2/")
    assert (result.stdout, forged.requests) == ("ok", []), result.stderr
    assert "1 request served" in closing_line(result) and "1 tunnel" in closing_line(result)


def test_axios_keeps_its_client_certificate(shell, proxy, make_origin, ca):
    bank = make_origin(tls=ca.server_context(require_client_cert=True))
    bank.script(respond(307, headers={"Location": "/moved"}))
    assert proxy.reload({"upstreams": [{"match": "*", "connect_to": bank.authority}]}).status == 200
    result = shell(f"node axios.js {URL}pay?a=1 {' '.join(ca.issue('app.example.test'))}",
                   NODE_PATH="/usr/share/nodejs", NODE_EXTRA_CA_CERTS=ca.file)
    assert result.stdout == "ok\nok\n", result.stderr
    assert [request.target for request in bank.requests] == ["/pay?a=1", "/moved", "/pay?a=1"]
    assert "0 requests served" in closing_line(result)


def test_newer_node_is_told_to_read_the_proxy_variables(shell):
    assert shell("printenv NODE_USE_ENV_PROXY").stdout == "1\n"


def then_close(*args, **options):
    return sequence(respond(*args, **options), hang_up())


def test_php_verifies_each_host_by_its_own_name(shell, tls_origin):
    tls_origin.default = then_close()
    uncertified = "https://example.invalid/"
    result = shell(f"php each.php {URL} https://other.example.test/ {uncertified} {URL}")
    assert result.stdout == "ok ok failed ok "
    assert "other.example.test" in {request.connection.server_name
                                    for request in tls_origin.requests}


def test_php_follows_redirects_between_hosts(shell, tls_origin):
    def redirect(location):
        return then_close(302, headers={"Location": location, "Connection": "close"})

    tls_origin.script(redirect("https://example.invalid/"),
                      redirect("https://example.test/"), redirect("/relative"), redirect(URL))
    assert shell(f"php each.php {URL} {URL} {URL}").stdout == "failed ok ok "


def test_php_sockets_of_its_own_still_verify(shell, tls_origin):
    result = shell(f"php sockets.php {URL} {tls_origin.authority}")
    assert result.stdout == "starttls ok tls", result.stderr


def test_java_does_not_pass_localhost_by(shell, origin):
    assert "1 request served" in closing_line(shell(f"{JAVA} {origin.url}"))


def test_node_apps_own_host_header_does_not_redirect_the_request(shell, proxy):
    shell(f"node -e 'http.get(\"http://{HOST}/\", {{headers: {{host: \"b.example.test\"}}}},"
          " (response) => response.resume())'")
    assert [row["route"] for row in proxy.stats()["routes"]] == [f"https://{HOST}:443"]


def test_node_agent_keeps_its_limit_on_sockets(shell, proxy, tls_origin):
    shell(f"node in_turn.js {URL}")
    assert [request.target for request in tls_origin.requests] == ["/a", "/b", "/c"]
    assert proxy.stats()["clients_accepted"] == 1
    assert proxy.reload({"defaults": {"deny": True}}).status == 200
    assert shell(f"node in_turn.js {URL}").stdout.count(" with 403 ") == 3


def test_users_own_options_are_kept(shell, tmp_path):
    (tmp_path / "own.ini").write_text(f"auto_prepend_file = {tmp_path}/own.php\n")
    (tmp_path / "own.php").write_text("<?php echo 'own ';")
    result = shell(f'php streams.php {URL}; echo; echo "$JAVA_TOOL_OPTIONS"; echo "$NODE_OPTIONS"',
                   PHP_INI_SCAN_DIR=f":{tmp_path}", JAVA_TOOL_OPTIONS="-Xmx64m",
                   NODE_OPTIONS="--no-warnings")
    php, java, node = result.stdout.splitlines()
    assert php == "own ok" and java.endswith(" -Xmx64m") and node.endswith(" --no-warnings")


def test_exec_inside_exec_may_use_another_folder(shell, proxy, tmp_path):
    result = shell(f"{BINARY} exec --admin {proxy.admin_address} --dir {tmp_path}/inner -- sh -ec "
                   + shlex.quote(f"{CLIENTS['php']} {URL}; {CLIENTS['node']} {URL}"))
    assert result.stdout == "okok", result.stderr


def test_exit_code_and_streams_are_the_commands(proxy, variables):
    result = proxy.cli("exec", "-q", "sh", "-c", "cat; echo oops >&2; exit 7", input="in",
                       env=variables)
    assert (result.returncode, result.stdout, result.stderr) == (7, "in", "oops\n")


@pytest.mark.parametrize("command, code", [
    (["no-such-command"], 127), (["/"], 126), (["sh", "-c", "kill -9 $$"], 137),
    (["sh", "-c", "kill -INT $$"], -signal.SIGINT)])
def test_failures_exit_as_in_a_shell(proxy, variables, command, code):
    result = proxy.cli("exec", "--", *command, env=variables,
                       preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    assert result.returncode == code


def test_script_with_no_interpreter_line_runs(proxy, variables, tmp_path):
    script = tmp_path / "nightly"
    script.write_text('echo "$1 $http_proxy"; exit 4')
    script.chmod(0o755)
    result = proxy.cli("exec", "nightly", "a  b",
                       env={**variables, "PATH": f"{tmp_path}:{os.environ['PATH']}"})
    assert (result.returncode, result.stdout) == (4, f"a  b {proxy.url}\n")


COUNT_SIGNALS = """
import signal
awaited = {signal.SIGHUP, signal.SIGINT, signal.SIGUSR1, signal.SIGTERM}
signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
print("ready", flush=True)
while (number := signal.sigwait(awaited)) != signal.SIGTERM:
    print(number.name, flush=True)
exit(3)
"""


def test_signals_reach_the_command_once(proxy, variables, cleanup):
    keyboard, terminal = pty.openpty()
    cleanup.callback(os.close, keyboard)
    cleanup.callback(os.close, terminal)
    process = cleanup.enter_context(subprocess.Popen(
        ["setsid", "--ctty", BINARY, "exec", "--admin", proxy.admin_address, "/usr/bin/python3",
         "-c", COUNT_SIGNALS], env=environment(variables), stdin=terminal, stdout=subprocess.PIPE))
    cleanup.callback(process.terminate)
    assert process.stdout.readline() == b"ready\n"
    os.write(keyboard, b"\x03")
    assert process.stdout.readline() == b"SIGINT\n"
    for number in (signal.SIGHUP, signal.SIGUSR1):
        process.send_signal(number)
        assert process.stdout.readline().decode() == number.name + "\n"
    process.terminate()
    assert (process.stdout.read(), process.wait(PATIENCE)) == (b"", 3)


def test_closing_line_tells_silence_from_a_rejected_certificate(shell, ca):
    assert "ignores proxy settings" in closing_line(shell("true"))
    assert "rejected the certificate" in closing_line(shell(f"curl --cacert {ca.file} {URL}"))


def test_command_is_not_run_without_the_daemon(variables, free_port):
    result = run_cli("exec", "--admin", free_port(), "echo", "ran", env=variables)
    assert (result.returncode, result.stdout) == (1, "")
    assert "cannot reach the daemon" in result.stderr


def test_without_a_ca_trust_is_left_alone(keepwarm, variables):
    printed = keepwarm().cli("env", env=variables).stdout
    assert "http_proxy" in printed
    assert "SSL_CERT_FILE" not in printed and "trustStore" not in printed


def test_daemon_on_a_unix_socket_alone_cannot_be_named(keepwarm, variables):
    result = keepwarm({"listen": "unix:s"}).cli("env", env=variables)
    assert (result.returncode, result.stdout) == (1, "") and "no TCP address" in result.stderr


def test_env_steers_a_shell_and_doing_it_twice_changes_nothing(proxy, variables):
    hostile = """-Da="$(echo b)" -Dc='`d` \\'"""
    steer = f'eval "$({BINARY} env --admin {proxy.admin_address})"'
    output = subprocess.check_output(
        ["sh", "-ec", f'{steer}; once=$(env); {steer}; [ "$once" = "$(env)" ]; curl -sSf {URL}; '
                      'printenv JAVA_TOOL_OPTIONS'],
        env=environment({**variables, "JAVA_TOOL_OPTIONS": hostile}), text=True)
    assert output.startswith("ok-D") and output.endswith(f" {hostile}\n")


def test_env_for_systemd_names_files_that_any_user_can_read(proxy, variables, tmp_path):
    folder = tmp_path / "shared"
    printed = proxy.cli("env", "--format", "systemd", "--dir", folder, env=variables, umask=0o077)
    settings = dict(line.split("=", 1) for line in shlex.split(printed.stdout))
    assert settings["https_proxy"] == proxy.url
    assert settings["SSL_CERT_FILE"].startswith(f"{folder}/")
    assert {path.stat().st_mode & 0o777 for path in folder.rglob("*")} == {0o755, 0o644}


def test_exec_falls_back_to_a_temporary_folder(shell, tmp_path):
    result = shell('echo "$SSL_CERT_FILE"', XDG_STATE_HOME="/dev/null", TMPDIR=str(tmp_path))
    assert result.stdout.startswith(f"{tmp_path}/keepwarm-{os.geteuid()}/")


def test_replacing_the_users_proxy_is_mentioned_unless_the_daemon_has_a_parent(keepwarm, tmp_path):
    def warns(**env):
        said = proxy.cli("exec", "--dir", tmp_path / "files", "--", "true", env=env, check=True)
        assert "secret" not in said.stderr
        return "has no parent" in said.stderr

    proxy, company = keepwarm(), "http://me:secret@proxy.example.test:3128"
    assert warns(https_proxy=company) and warns(ALL_PROXY="socks5://127.0.0.1:1080")
    assert not warns() and not warns(http_proxy=proxy.url, HTTP_PROXY=f"localhost:{proxy.port}")
    for config in {"defaults": {"parent": company}}, {
            "upstreams": [{"match": "*.example.test", "parent": company}]}:
        assert proxy.reload(config).status == 200 and not warns(https_proxy=company)
