"""The recipe for php-fpm in docs/exec.md: its master gets the output of `keepwarm env`."""

import os
import shlex

import pytest

from support import hang_up, respond, sequence
from support.client import Client
from support.daemon import environment
from support.interception import rooted_ca
from support.real_server import RealServer

# As in Debian's pool, clear_env is left at its default, which is yes.
POOL = """
[global]
error_log = /dev/stderr
[www]
listen = 127.0.0.1:{port}
pm = static
pm.max_children = 1
{extra}
"""
APP = """<?php
$curl = curl_init($_GET['url']);
curl_setopt($curl, CURLOPT_RETURNTRANSFER, true);
echo curl_exec($curl) ?: 'failed', ' ', @file_get_contents($_GET['url']) ?: 'failed';
"""


class PhpFpm(RealServer):
    def __init__(self, folder, port, variables, extra):
        super().__init__(folder, port)
        (folder / "fpm.conf").write_text(POOL.format(port=port, extra=extra))
        (self.root / "app.php").write_text(APP)
        self.start("php-fpm8.2", "--nodaemonize", "--allow-to-run-as-root", "--force-stderr",
                   "--fpm-config", folder / "fpm.conf", env=environment(variables))


@pytest.fixture
def site(keepwarm, make_origin, ca, tmp_path, real_server, nginx):
    """site(pool_lines) gives the daemon, its origin, and a function that loads the page once."""
    def start(extra="", php_ini="", **own):
        origin = make_origin(tls=ca.server_context())
        proxy = keepwarm({"ca": rooted_ca().section, "upstreams": [
            {"match": "127.0.0.1", "intercept": True, "tls": {"ca_file": ca.file}}]})
        printed = proxy.cli("env", "--format", "systemd", "--dir", tmp_path / "files",
                            env={"SSL_CERT_FILE": ca.file, "SSL_CERT_DIR": "",
                                 "PHPRC": "/etc/php/8.2/fpm",
                                 "PHP_INI_SCAN_DIR": "/etc/php/8.2/fpm/conf.d"})
        variables = dict(line.split("=", 1) for line in shlex.split(printed.stdout))
        (tmp_path / "php.ini").write_text(php_ini)
        fpm = real_server(PhpFpm, {**variables, "PHPRC": os.fspath(tmp_path), **own}, extra)
        web = nginx(directives=f"""location /app {{
            fastcgi_pass {fpm.authority};
            fastcgi_param SCRIPT_FILENAME {fpm.root}/app.php;
            fastcgi_param QUERY_STRING $query_string;
            fastcgi_param REQUEST_METHOD GET; }}""")

        def load():
            with Client(web.port) as client:
                return client.get(f"/app?url={origin.url}", headers={"Host": "shop.test"}).text
        return proxy, origin, load
    return start


@pytest.mark.parametrize("pool", ["", "clear_env = no"])
def test_curl_and_streams_share_one_connection(site, pool):
    proxy, origin, load = site(pool)
    assert [load() for _ in range(3)] == ["ok ok"] * 3
    assert (origin.opened, proxy.stats()["total"]["requests"]) == (1, 6)


@pytest.mark.parametrize("options", [{"php_ini": "disable_functions = putenv"},
                                     {"no_proxy": "127.0.0.1"}], ids=["no putenv", "no_proxy"])
def test_at_worst_curl_goes_direct(site, options):
    proxy, origin, load = site(**options)
    origin.default = sequence(respond(), hang_up())
    assert load() == "ok ok"
    assert proxy.stats()["total"]["requests"] == 1
