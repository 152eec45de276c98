"""Real HTTP/2 clients, intercepted, against nginx and Apache."""

import collections
import concurrent.futures
import itertools
import os
import pathlib
import random
import signal
import subprocess
import tempfile
import time

import pytest

from support import PATIENCE, Gate, in_background, mirrored, respond, wait_until
from support.daemon import environment
from support.interception import loopback_ca
from support.servers import Apache
from support.upgrades import adopt_orphans, upgrade  # noqa: F401

pytestmark = mirrored
BODY = random.Random(1).randbytes(700_000)
CALLS = 8

APACHE_HTTP2 = """
LoadModule ssl_module /usr/lib/apache2/modules/mod_ssl.so
LoadModule http2_module /usr/lib/apache2/modules/mod_http2.so
Protocols h2 http/1.1
SSLEngine on
SSLCertificateFile {0}
SSLCertificateKeyFile {1}
"""

# Each makes CALLS parallel POSTs to each URL, and prints the version, status and size of each.
PHP_CURL = f"""
$multi = curl_multi_init();
foreach (array_slice($argv, 1) as $url) for ($n = 0; $n < {CALLS}; $n++) {{
    curl_setopt_array($all[] = $curl = curl_init($url), [
        CURLOPT_CAINFO => getenv('CA'), CURLOPT_RETURNTRANSFER => true, CURLOPT_PIPEWAIT => true,
        CURLOPT_POSTFIELDS => file_get_contents('body')]);
    curl_multi_add_handle($multi, $curl);
}}
while (curl_multi_exec($multi, $busy) == CURLM_OK && $busy) curl_multi_select($multi);
foreach ($all as $curl)
    printf("%d %d %d\\n", curl_getinfo($curl, CURLINFO_HTTP_VERSION) - 1,
           curl_getinfo($curl, CURLINFO_HTTP_CODE), strlen(curl_multi_getcontent($curl)));
"""
SYMFONY = f"""
require 'Symfony/Component/HttpClient/autoload.php';
$client = Symfony\\Component\\HttpClient\\HttpClient::create(['cafile' => getenv('CA')]);
foreach (array_slice($argv, 1) as $url) for ($n = 0; $n < {CALLS}; $n++) {{
    $all[] = $client->request('POST', $url, ['body' => file_get_contents('body')]);
    if ($n == 0) end($all)->getHeaders();  // the others then share its connection
}}
foreach ($all as $response) {{
    $size = strlen($response->getContent());
    $version = $response->getInfo('http_version') - 1;
    printf("%d %d %d\\n", $version, $response->getStatusCode(), $size);
}}
"""
JAVA = """
import java.net.*;
import java.net.http.*;
import java.security.KeyStore;
import java.security.cert.CertificateFactory;
import java.util.*;
import java.util.concurrent.CompletableFuture;
import javax.net.ssl.*;

class Calls {
    public static void main(String[] urls) throws Exception {
        var store = KeyStore.getInstance("JKS");
        store.load(null);
        store.setCertificateEntry("ca", CertificateFactory.getInstance("X.509")
            .generateCertificate(new java.io.FileInputStream(System.getenv("CA"))));
        var trust = TrustManagerFactory.getInstance("PKIX");
        trust.init(store);
        var tls = SSLContext.getInstance("TLS");
        tls.init(null, trust.getTrustManagers(), null);
        int port = URI.create(System.getenv("https_proxy")).getPort();
        var client = HttpClient.newBuilder().sslContext(tls)
            .proxy(ProxySelector.of(new InetSocketAddress("127.0.0.1", port))).build();
        for (String url : urls) {
            var request = HttpRequest.newBuilder(URI.create(url))
                .POST(HttpRequest.BodyPublishers.ofFile(java.nio.file.Path.of("body"))).build();
            var all = new ArrayList<CompletableFuture<HttpResponse<byte[]>>>();
            for (int n = 0; n < CALLS; n++) {
                all.add(client.sendAsync(request, HttpResponse.BodyHandlers.ofByteArray()));
                all.get(0).join();  // the others then share its connection
            }
            for (var call : all)
                System.out.println((call.join().version() == HttpClient.Version.HTTP_2 ? 2 : 1)
                    + " " + call.join().statusCode() + " " + call.join().body().length);
        }
    }
}
""".replace("CALLS", str(CALLS))
CLIENTS = {
    "curl": ["sh", "-c", f"""for url; do
        curl -sS -Z --no-progress-meter --cacert "$CA" --data-binary @body -o /dev/null \
            -w '%{{http_version}} %{{http_code}} %{{size_download}}\\n' "$url?[1-{CALLS}]"
        done""", "sh"],
    "php-curl": ["php", "-r", PHP_CURL],
    "symfony": ["php", "-r", SYMFONY],
    "java": ["java", "-XX:TieredStopAtLevel=1", "Calls.java"],
}


@pytest.fixture
def readable_folder(cleanup):
    """These servers give up root."""
    folder = cleanup.enter_context(tempfile.TemporaryDirectory())
    os.chmod(folder, 0o755)
    return pathlib.Path(folder)


@pytest.fixture
def run(tmp_path):
    (tmp_path / "body").write_bytes(BODY[:2000])
    (tmp_path / "Calls.java").write_text(JAVA)

    def run_client(proxy, *command):
        return subprocess.run(
            command, cwd=tmp_path, stdout=subprocess.PIPE, text=True, timeout=4 * PATIENCE,
            check=True, env=environment({"HOME": str(tmp_path), "CA": loopback_ca().file,
                                         "https_proxy": proxy.url})).stdout
    return run_client


@pytest.fixture
def servers(readable_folder, nginx, real_server, ca):
    """Both answer a POST to /file with BODY."""
    both = [nginx(tls=True, http2=True, directives="error_page 405 =200 $uri;"),
            real_server(Apache, APACHE_HTTP2.format(*ca.issue()), under=readable_folder)]
    for server in both:
        (server.root / "file").write_bytes(BODY)
    return both


@pytest.mark.parametrize("client", CLIENTS)
def test_parallel_posts_use_http_2_at_both_ends(servers, proxy, run, client):
    output = run(proxy, *CLIENTS[client], *(f"https://{each.authority}/file" for each in servers))
    assert output.splitlines() == [f"2 200 {len(BODY)}"] * 2 * CALLS
    for server in servers:
        assert [served.protocol for served in server.served(CALLS)] == ["HTTP/2.0"] * CALLS
    assert (proxy.total()["requests"], proxy.total()["tunnels"]) == (2 * CALLS, 0)


def test_h2load(servers, keepwarm, free_port, run):
    """It knows no proxy, so each server gets a port of its own."""
    ports = [free_port() for _ in servers]
    proxy = keepwarm({"upstreams": [
        {"match": server.authority, "scheme": "https", "intercept": True, "listen": port}
        for server, port in zip(servers, ports)]})
    for server, port in zip(servers, ports):
        (server.root / "small").write_text("ok")
        report = run(proxy, "h2load", "-n1200", "-c3", "-m50", f"https://127.0.0.1:{port}/small")
        assert "Application protocol: h2" in report and "status codes: 1200 2xx" in report
    assert proxy.total()["requests"] == 2400


def test_java_keeps_its_open_calls_through_a_reload_and_an_upgrade(origin, proxy, run, tmp_path):
    (tmp_path / "body").write_text("pay")
    gate = Gate()
    origin.script(respond())
    origin.default = gate.then(respond())
    output = in_background(run, proxy, *CLIENTS["java"], origin.url)
    wait_until(lambda: len(gate.arrivals) == CALLS - 1, 4 * PATIENCE)
    assert proxy.reload().status == 200
    old = upgrade(proxy)
    gate.open()
    assert output.result().splitlines() == ["2 200 2"] * CALLS
    assert old.wait(PATIENCE) == 0


def test_busy_curl_loses_no_post_through_a_reload_and_an_upgrade(nginx, relay, proxy, run):
    server = nginx(tls=True, http2=True)
    url = f"https://{relay(server.port, delay=0.02).authority}/?[1-400]"
    output = in_background(run, proxy, "curl", "-sSZ", "--no-progress-meter", "--parallel-max", "6",
                           "--cacert", loopback_ca().file, "-d", "pay", url)
    server.served(10)
    assert proxy.reload().status == 200
    old = upgrade(proxy)
    assert (output.result(), old.wait(PATIENCE)) == ("ok" * 400, 0)
    assert len({served.target for served in server.served(400)}) == len(server.served()) == 400


def test_no_post_is_lost_or_doubled_through_reloads_of_nginx(readable_folder, nginx, relay, proxy,
                                                             run):
    server = nginx(tls=True, http2=True, reloadable=True, under=readable_folder)
    url, numbers = f"https://{relay(server.port, delay=0.02).authority}/", itertools.count()

    def reload_often():
        for _ in range(20):
            count = len(server.read_log())
            server.served(count + 2)
            server.process.send_signal(signal.SIGHUP)
            time.sleep(0.15)  # nginx takes 100 ms to retire its old worker

    def pay():
        statuses = []
        while not reloads.done():
            statuses += run(proxy, "curl", "-sS", "--cacert", loopback_ca().file, "-d", "pay", "-w",
                            " %{http_code}\n", f"{url}?{next(numbers)}-[1-3]").splitlines()
        return statuses

    reloads = in_background(reload_often)
    with concurrent.futures.ThreadPoolExecutor(4) as apps:
        statuses = [status for app in [apps.submit(pay) for _ in range(4)]
                    for status in app.result()]
    reloads.result()
    assert set(statuses) == {"ok 200"}
    targets = collections.Counter(served.target for served in server.served(len(statuses)))
    assert (len(targets), set(targets.values())) == (len(statuses), {1})
    assert proxy.total()["retries"] > 0, "no POST crossed a reload"
