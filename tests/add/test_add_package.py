"""`add`, `remove` and a purge, with the package under a real systemd, while real apps call."""

import concurrent.futures
import json
import pathlib
import re
import shutil
import threading

import pytest

from support import PATIENCE, Client, wait_until
from support.capture import FAR, HOST, ip, nft
from support.ports import accepts
from support.users import WWW_DATA, as_user

pytestmark = pytest.mark.timeout(400)

ADD = f"keepwarm add {HOST} --user www-data"
START_SHOP = ("systemd-run --unit=shop --uid=www-data -p StandardOutput=append:/run/test/java.log "
              "java -XX:TieredStopAtLevel=1 -Dhttp.keepAlive=false /var/www/apps/Loop.java "
              f"https://{HOST}/")
PAY = f"""<?php $curl = curl_init('https://{HOST}/');
curl_setopt($curl, CURLOPT_POSTFIELDS, 'paid'); curl_exec($curl); echo curl_error($curl);"""


def start_apps(machine, ca):
    here = pathlib.Path(__file__).parent
    for file in (here / "Loop.java", here.parent / "capture/apps/nginx.conf"):
        shutil.copy(file, machine.folder)
    shutil.copy(ca.file, machine.folder / "origin.crt")
    (machine.folder / "pay.php").write_text(PAY)
    (machine.folder / "java.log").touch()
    (machine.folder / "cainfo.php").write_text("<?php echo ini_get('curl.cainfo');")
    # With one root in the store, the tool that updates it is quick.
    machine.run(f"""
        echo {FAR} {HOST} >>/etc/hosts
        echo 'dns: {{hosts: {{{HOST}: {FAR}}}}}' >>/etc/keepwarm/keepwarm.yaml
        echo '#' >/etc/ca-certificates.conf; find /etc/ssl/certs -type l -delete
        rm -rf /usr/local/share/ca-certificates/*
        cp /run/test/origin.crt /usr/local/share/ca-certificates/; update-ca-certificates
        systemctl reload keepwarm
        install -Dm 644 -t /var/www/apps /run/test/Loop.java /run/test/*.php; mkdir -p /run/php
        sed -i 's|^listen = .*|listen = /run/php/fpm.sock|' /etc/php/*/fpm/pool.d/www.conf
        systemd-run --unit=php-fpm --service-type=notify /usr/sbin/php-fpm?.* --nodaemonize
        systemd-run --unit=nginx nginx -c /run/test/nginx.conf
        {START_SHOP}""")
    wait_until(lambda: accepts(8080))


def ask_php(page):
    with Client(8080) as client:
        return client.get(page, headers={"Host": "shop.test"}).text


def pay():
    assert ask_php("/pay.php") == "paid"


def assert_nothing_is_left(machine):
    assert nft("list", "ruleset") == "" and "fwmark" not in ip("rule", "-6 rule")
    assert "27511" not in ip("route show table all", "-6 route show table all")
    assert machine.run("""
        find /etc/keepwarm /etc/ssl/certs /usr/local/share/ca-certificates /etc/systemd \\
            -name '*.key' -o -name 'keepwarm-????????????????.*' -o -name keepwarm-add.yaml \\
            -o -name keepwarm-capture.service || true
        grep -ao debian:keepwarm /etc/ssl/certs/java/cacerts || true
        grep -c BEGIN /etc/ssl/certs/ca-certificates.crt""").stdout == "1\n"


def test_apps_lose_no_call_from_add_to_purge(network, machine, vendor, ca):
    def java_calls():
        return (machine.folder / "java.log").read_text().splitlines()

    def await_java():
        before = len(java_calls())
        wait_until(lambda: len(java_calls()) > before + 1)

    def pooled_units():
        apps = json.loads(machine.run("keepwarm apps --json").stdout)["apps"]
        return {app["unit"] for app in apps if app["requests"]}

    def keep_paying():
        while not done.wait(0.02):
            pay()

    start_apps(machine, ca)
    await_java()
    done = threading.Event()
    with concurrent.futures.ThreadPoolExecutor() as threads:
        paying = threads.submit(keep_paying)
        try:
            # The pipe stays open until the command's second process has undone its work.
            killed = machine.run(f"""mkfifo /run/steps; {ADD} >/run/steps & command=$!
                while read -r step; do
                    echo "$step"; case $step in Enable*) kill -KILL $command; esac
                done </run/steps""").stdout
            assert killed.endswith("Nothing has changed.\n") and nft("list", "ruleset") == ""

            added = machine.run(ADD).stdout
            assert "until then: java (shop.service)" in added
            wait_until(lambda: pooled_units() >= {"php-fpm.service"}
                       and "needs_restart" in machine.run("keepwarm apps --json").stdout)
            assert "Nothing needed to change" in machine.run(ADD).stdout
            assert "shop.service" not in pooled_units()
            machine.run(f"systemctl stop shop; systemctl reset-failed; {START_SHOP}")
            wait_until(lambda: "shop.service" in pooled_units())
            machine.run("! setpriv --reuid keepwarm --regid keepwarm --clear-groups "
                        "cat /etc/keepwarm/added/root.key")

            with as_user(WWW_DATA):
                in_flight = Client((FAR, 443))
            with in_flight:
                removal = threads.submit(machine.run, "keepwarm remove --all")
                wait_until(lambda: "table inet keepwarm\n" not in nft("list", "tables"))
                in_flight.start_tls(ca.client_context(), HOST)
                assert in_flight.post("/", headers={"Host": HOST}).text == "data"
            removal.result(4 * PATIENCE)
            assert_nothing_is_left(machine)
            await_java()
        finally:
            done.set()
        paying.result()
    assert set(java_calls()) == {"200"}

    line = re.search("curl.cainfo = .*", added)[0]
    machine.run(f"""systemctl stop shop; {ADD}; echo '{line}' >>$(echo /etc/php/*/fpm/php.ini)
                    systemctl kill --kill-who=main -s USR2 php-fpm""")
    wait_until(lambda: ask_php("/cainfo.php").endswith(".pem"))
    pay()
    machine.run("rm -f /usr/sbin/policy-rc.d; dpkg --purge keepwarm")
    assert_nothing_is_left(machine)
    pay()
