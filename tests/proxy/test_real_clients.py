"""Real clients, each given the one setting that docs/clients.md names.

They ask for http://api.example.test/, which only keepwarm can reach, and which it upgrades to TLS.
"""

import email.parser
import gzip
import hashlib
import os
import random
import re
import subprocess

import pytest

from support import PATIENCE, both_protocols, echo, respond, respond_chunked
from support.daemon import environment

URL = "http://api.example.test/"
BODY = random.Random(1).randbytes(1_200_000)  # large enough for curl to send Expect

JAVA = """
class Post {
    public static void main(String[] args) throws Exception {
        var connection = (java.net.HttpURLConnection) new java.net.URL(args[0]).openConnection();
        connection.setDoOutput(true);
        System.in.transferTo(connection.getOutputStream());
        connection.getInputStream().transferTo(System.out);
        System.out.flush();
    }
}
"""

# Each POSTs the file `body` to the URL, and prints the response's body.
PROXY_VARIABLE = {"http_proxy": "http://127.0.0.1:{port}"}
CLIENTS = {
    "curl": (PROXY_VARIABLE, ["curl", "-sSf", "--data-binary", "@body"]),
    "curl --http2": (PROXY_VARIABLE, ["curl", "-sSf", "--http2", "--data-binary", "@body"]),
    "curl --http1.0": (PROXY_VARIABLE, ["curl", "-sSf", "--http1.0", "--data-binary", "@body"]),
    "curl chunked": (PROXY_VARIABLE, ["curl", "-sSf", "-XPOST", "--upload-file", "-"]),
    "wget": (PROXY_VARIABLE, ["wget", "-qO-", "--tries=1", "--post-file=body"]),
    "php-curl": (PROXY_VARIABLE, ["php", "-r", """
        $curl = curl_init($argv[1]);
        curl_setopt($curl, CURLOPT_POSTFIELDS, file_get_contents('body'));
        curl_exec($curl);"""]),
    "php streams": ({"PORT": "{port}"}, ["php", "-r", """
        stream_context_set_default(['http' => ['proxy' => 'tcp://127.0.0.1:' . getenv('PORT')]]);
        stream_context_set_default(['http' => ['method' => 'POST', 'header' => 'Content-Type: a/b',
                                               'content' => file_get_contents('body')]]);
        readfile($argv[1]);"""]),
    "perl lwp": ({**PROXY_VARIABLE, "PERL_LWP_ENV_PROXY": "1"}, [
        "/usr/bin/perl", "-MLWP::UserAgent", "-0777", "-e",
        "print LWP::UserAgent->new->post($ARGV[0], Content => scalar <STDIN>)->content"]),
    "python urllib": (PROXY_VARIABLE, ["/usr/bin/python3", "-c", """if True:
        import sys, urllib.request as r
        sys.stdout.buffer.write(r.urlopen(sys.argv[1], sys.stdin.buffer.read()).read())"""]),
    "python requests": (PROXY_VARIABLE, ["/usr/bin/python3", "-c", """if True:
        import sys, requests
        sys.stdout.buffer.write(requests.post(sys.argv[1], sys.stdin.buffer.read()).content)"""]),
    "ruby": (PROXY_VARIABLE, ["ruby", "-rnet/http", "-e",
                              "print Net::HTTP.post(URI(ARGV[0]), STDIN.binmode.read).body"]),
    "java": ({"JAVA_TOOL_OPTIONS": "-Dhttp.proxyHost=127.0.0.1 -Dhttp.proxyPort={port}"},
             ["java", "-XX:TieredStopAtLevel=1", "Post.java"]),
}


@pytest.fixture
def proxy(keepwarm, tls_origin, ca):
    # Java is so slow to start that its second POST would find an idle age that is not yet proven.
    return keepwarm({"upstreams": [{"match": "api.example.test", "scheme": "https",
                                    "learn_idle_timeout": False,
                                    "connect_to": tls_origin.authority,
                                    "tls": {"ca_file": ca.file}}]})


@pytest.fixture
def run(tmp_path, proxy):
    """run(*command) gives the output of a client that has no settings of the user's own."""
    def run_client(*command, settings=PROXY_VARIABLE, **options):
        isolation = {"HOME": str(tmp_path), "GIT_CONFIG_NOSYSTEM": "1",
                     "RES_OPTIONS": "attempts:0"}  # the C library then sends no DNS query
        variables = {name: value.format(port=proxy.port) for name, value in settings.items()}
        return subprocess.run(command, cwd=tmp_path, env=environment({**isolation, **variables}),
                              stdout=subprocess.PIPE, timeout=4 * PATIENCE, check=True,
                              **options).stdout
    return run_client


def go_ahead_and(step):
    def honour_expect(exchange):
        if exchange.request.header("Expect"):
            exchange.send_head(100)
        step(exchange)
    return honour_expect


def echo_unsized(exchange):
    respond_chunked(bytes(exchange.read_body()))(exchange)


@pytest.mark.parametrize("client", CLIENTS)
def test_fresh_processes_share_one_connection(run, tls_origin, tmp_path, client):
    settings, command = CLIENTS[client]
    (tmp_path / "body").write_bytes(BODY)
    (tmp_path / "Post.java").write_text(JAVA)
    tls_origin.script(go_ahead_and(echo()), go_ahead_and(echo_unsized))
    for _ in range(2):
        assert run(*command, URL + "pay?id=7", settings=settings, input=BODY) == BODY
    assert [(request.method, request.target, request.host) for request in tls_origin.requests] == [
        ("POST", "/pay?id=7", "api.example.test")] * 2
    assert tls_origin.opened == 1


def test_hundred_curls_cost_one_handshake(run, tls_origin, proxy):
    output = run("sh", "-ec", f"for n in $(seq 100); do curl -sSf -d n=$n {URL}; done")
    assert output == b"ok" * 100
    assert [request.text for request in tls_origin.requests] == [f"n={n + 1}" for n in range(100)]
    assert tls_origin.opened == 1
    proxy.wait_for(requests=100, opened=1, reused=99)


def test_curl_with_an_https_url_gets_a_tunnel_each_time(run, tls_origin, ca):
    for _ in range(2):
        assert run("curl", "-sSf", "--cacert", ca.file, "https://api.example.test/",
                   settings={"https_proxy": PROXY_VARIABLE["http_proxy"]}) == b"ok"
    assert tls_origin.opened == 2


def test_curl_over_a_unix_socket(run, keepwarm, origin, tmp_path):
    keepwarm({"listen": f"unix:{tmp_path}/s"})
    assert run("curl", "-sSf", "--unix-socket", "s", origin.url, settings={}) == b"ok"


@pytest.mark.parametrize("options", [[], ["-k"]], ids=["one-shot", "keep-alive"])
def test_ab(run, tls_origin, proxy, options):
    report = run("ab", "-q", "-n200", "-c4", *options, f"-X127.0.0.1:{proxy.port}", URL).decode()
    figures = dict(re.findall(r"^([\w -]+): +(\d+)$", report, re.MULTILINE))
    assert (figures["Complete requests"], figures["Failed requests"]) == ("200", "0")
    assert figures.get("Keep-Alive requests") == ("200" if options else None)
    assert "Non-2xx responses" not in figures
    assert tls_origin.opened <= 4


def git_server(root):
    """A step that runs git's own CGI program."""
    def step(exchange):
        request = exchange.request
        path, _, query = request.target.partition("?")
        output = subprocess.run(["git", "http-backend"], input=exchange.read_body(), env={
            "PATH": os.environ["PATH"], "GIT_PROJECT_ROOT": root, "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "test", "REQUEST_METHOD": request.method, "PATH_INFO": path,
            "QUERY_STRING": query, "CONTENT_TYPE": request.header("Content-Type") or "",
            "GIT_PROTOCOL": request.header("Git-Protocol") or ""}, stdout=subprocess.PIPE).stdout
        head, _, body = output.partition(b"\r\n\r\n")
        headers = email.parser.BytesHeaderParser().parsebytes(head).items()
        respond_chunked(body, headers=headers)(exchange)
    return step


@both_protocols
def test_git_pushes_a_large_commit_and_clones_it(run, tls_origin, tmp_path):
    tls_origin.default = go_ahead_and(git_server(tmp_path))
    run("git", "init", "-qb", "main", "--bare", "shop.git")
    run("git", "init", "-qb", "main", "work")
    large = random.Random(2).randbytes(3 << 20)  # git sends a pack over 1 MiB in chunks
    (tmp_path / "work/large").write_bytes(large)
    run("git", "-C", "work", "add", ".")
    run("git", "-C", "work", "-c", "user.name=T", "-c", "user.email=t@example.test",
        "commit", "-qm", "Add a large file")

    run("git", "-C", "work", "push", "-q", URL + "shop.git", "main")
    run("git", "clone", "-q", URL + "shop.git", "copy")
    assert (tmp_path / "copy/large").read_bytes() == large
    assert any(len(r.body) > len(large) and not r.header("Content-Length")
               for r in tls_origin.requests)
    assert tls_origin.opened == 1


APT_CONFIG = """
Dir "{root}";
Dir::State::status "{root}/status";
APT::Sandbox::User "root";
Acquire::http::Proxy "{proxy}";
"""


def test_apt_updates_and_pipelines_its_downloads(run, tls_origin, proxy, tmp_path):
    packages = {f"part{n}": BODY[n:n + 100_000] for n in range(8)}
    index = "".join(f"Package: {name}\nVersion: 1\nArchitecture: all\nFilename: {name}.deb\n"
                    f"Size: {len(data)}\nSHA256: {hashlib.sha256(data).hexdigest()}\n\n"
                    for name, data in packages.items())
    files = {"Packages.gz": gzip.compress(index.encode()),
             **{f"{name}.deb": data for name, data in packages.items()}}

    def serve(exchange):
        data = files.get(exchange.request.target.rpartition("/")[2])
        (respond(body=data) if data else respond(404))(exchange)

    tls_origin.default = serve
    for folder in ("etc/apt/apt.conf.d", "etc/apt/preferences.d", "var/lib/apt/lists/partial",
                   "var/cache/apt"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "status").touch()
    (tmp_path / "etc/apt/sources.list").write_text(f"deb [trusted=yes] {URL} ./\n")
    (tmp_path / "apt.conf").write_text(APT_CONFIG.format(root=tmp_path, proxy=proxy.url))

    for arguments in (["update"], ["download", *packages]):
        run("apt-get", "-qq", *arguments, settings={"APT_CONFIG": "apt.conf"})
    assert {name: (tmp_path / f"{name}_1_all.deb").read_bytes() for name in packages} == packages
    assert tls_origin.opened == 1
