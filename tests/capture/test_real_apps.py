"""The recipe in docs/capture.md, with the package's units under a real systemd, and real apps."""

import json
import os
import pathlib
import re
import shutil
import subprocess
import time

import pytest

from support import Client, respond, wait_until
from support.capture import FAR, HOST, ip, nft
from support.package import edit
from support.ports import accepts

pytestmark = pytest.mark.timeout(400)

URL = f"https://{HOST}/"
UNIT = "keepwarm-capture.service"
AS_APP = "cd /var/www/apps; setpriv --reuid=www-data --regid=www-data --clear-groups"
JARS = "httpclient httpcore httpclient5 httpcore5 httpcore5-h2 commons-logging commons-codec " \
       "slf4j-api slf4j-nop"
HAS_PIDFD_INFO = [*map(int, re.findall(r"\d+", os.uname().release)[:2])] >= [6, 13]
SOAP = """<e:Envelope xmlns:e="http://schemas.xmlsoap.org/soap/envelope/"><e:Body>
<payResponse><result>ok</result></payResponse></e:Body></e:Envelope>"""


def answer(exchange):
    # Without the hint, a POST that follows a pause opens a connection, to be safe.
    respond(body=SOAP if exchange.request.target == "/soap" else "ok",
            headers={"Keep-Alive": "timeout=60"})(exchange)
    if exchange.request.header("Connection") == "close":
        exchange.hang_up()


def call_through_php():
    with Client(8080) as client:
        response = client.get(f"/call.php?url={URL}", headers={"Host": "shop.test"})
    assert response.text == "ok ok ok ok"


def start_web_server(machine, ca):
    shutil.copytree(pathlib.Path(__file__).with_name("apps"), machine.folder / "apps")
    shutil.copy(ca.file, machine.folder / "origin.crt")
    machine.run(f"""
        echo {FAR} {HOST} >>/etc/hosts
        cp /run/test/origin.crt /usr/local/share/ca-certificates/
        update-ca-certificates
        mkdir -p /var/www /run/php; cp -r /run/test/apps /var/www/; chmod -R a+rX /var/www
        sed -i 's|^listen = .*|listen = /run/php/fpm.sock|' /etc/php/*/fpm/pool.d/www.conf
        systemd-run --unit=php-fpm --service-type=notify /usr/sbin/php-fpm?.* --nodaemonize
        systemd-run --unit=nginx nginx -c /var/www/apps/nginx.conf""")
    wait_until(lambda: accepts(8080))


def test_stock_apps_are_pooled_and_outlive_the_daemon(network, machine, far_origin, ca, dns):
    def reload(config):
        edit(machine, config)
        machine.run("systemctl reload keepwarm")

    def says(status):
        return status in machine.run(f"systemctl show -p StatusText {UNIT}").stdout

    def capture_pid():
        return machine.run(f"systemctl show --value -p MainPID {UNIT}").stdout.strip()

    def replaced(pid):
        return machine.show("MainPID") not in ("0", pid)

    def handshakes(action):
        before = origin.opened
        action()
        return origin.opened - before

    def last_client():
        line = json.loads(machine.run("tail -n 1 /var/log/keepwarm/access.log").stdout)
        return line["user"], line["unit"]

    def run_app(command):
        return machine.run(f"{AS_APP} {command}").stdout.split()

    origin = far_origin(443)
    origin.default = answer
    start_web_server(machine, ca)
    assert handshakes(call_through_php) == 4
    assert machine.run(f"systemctl is-enabled {UNIT}", check=False).stdout == "disabled\n"
    assert machine.run(f"systemctl is-active {UNIT}", check=False).stdout == "inactive\n"

    config = {"capture": {"users": ["www-data"]}, "dns": {"servers": [dns.address]},
              "listen": [3180, "unix:/run/keepwarm/proxy.sock"],
              "log": {"access": "/var/log/keepwarm/access.log"}}
    reload(config)
    machine.run(f"systemctl start {UNIT}")
    assert handshakes(call_through_php) == 4
    assert HOST in machine.run("keepwarm doctor", check=False).stdout
    pid = capture_pid()
    status = machine.run(f"cat /proc/{pid}/status").stdout
    assert re.search(r"CapBnd:\s+0+1000\n", status) and not re.search(r"Uid:\s+0\s", status)

    machine.run(f"""cd /etc/keepwarm; keepwarm ca init --root root --dir ca {HOST}
                    chgrp -R keepwarm ca; chmod g+rX -R ca; keepwarm ca trust root/root.pem""")
    reload({**config, "ca": {"cert_file": "ca/ca.pem", "key_file": "ca/ca.key"},
            "upstreams": [{"match": HOST, "intercept": True}]})
    subprocess.run(["gcc", "-static", "-o", "static", "apps/static.c", "-lssl", "-lcrypto"],
                   cwd=machine.folder, check=True, capture_output=True)
    machine.run("install /run/test/static /var/www/apps/")
    classes = ":".join(f"/usr/share/java/{name}.jar" for name in JARS.split())

    def call_with_every_app():
        call_through_php()
        assert run_app(f"java -XX:TieredStopAtLevel=1 -cp {classes} Call.java {URL}") == ["ok"] * 4
        assert run_app(f"/usr/bin/python3 call.py {URL}") == ["ok"] * 4
        assert [run_app(f"./static {HOST}")[-1] for _ in range(2)] == ["ok"] * 2
        call_through_php()

    # The second asks for HTTP/2, when the first app that offers it comes.
    assert handshakes(call_with_every_app) == 2
    assert last_client() == ("www-data", "php-fpm.service")
    machine.run("systemd-run --unit=job curl --rate 10/s --unix-socket /run/keepwarm/proxy.sock "
                f"'http://{HOST}:1/[1-200]'")
    wait_until(lambda: last_client() == ("root", "job.service" if HAS_PIDFD_INFO else None))
    machine.run("systemctl stop job")

    machine.run("systemctl kill -s STOP keepwarm")
    time.sleep(2)
    assert handshakes(call_through_php) == 4
    machine.run("systemctl kill -s CONT keepwarm")
    wait_until(lambda: says("capturing"))

    for action in ("kill -s KILL", "restart"):
        before = machine.show("MainPID")
        machine.run(f"systemctl {action} keepwarm")
        # A call in the instant of a kill may fail. test_fail_open.py bounds that instant.
        wait_until(lambda: says("paused") or replaced(before))
        call_through_php()
        wait_until(lambda: replaced(before))
        wait_until(lambda: handshakes(call_through_php) == 0)

    machine.run("rm -f /usr/sbin/policy-rc.d; dpkg --install --no-triggers /run/test/keepwarm.deb")
    assert capture_pid() not in ("0", pid)
    wait_until(lambda: handshakes(call_through_php) == 0)

    reload({"dns": config["dns"]})
    wait_until(lambda: says("nobody to capture"))
    assert handshakes(call_through_php) == 4

    machine.run(f"systemctl stop {UNIT}; dpkg --remove --no-triggers keepwarm")
    assert nft("list", "ruleset") == ""
    assert "27511" not in ip("rule", "-6 rule", "route show table all")


def test_unit_is_hardened(unpacked):
    [unit] = unpacked.glob(f"**/{UNIT}")
    report = subprocess.check_output(["systemd-analyze", "security", "--offline=true", unit],
                                     text=True)
    assert float(re.search(r"Overall exposure level.*: (\d+\.\d)", report)[1]) < 2
