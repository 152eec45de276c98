"""Headless Chromium, driven by the DevTools protocol over a pipe."""

import itertools
import json
import os
import signal
import socket
import subprocess

from .daemon import environment
from .waiting import wait_until

START_PATIENCE = 60
# It can resolve no name, and whatever else it tries beyond loopback goes to a proxy that refuses.
FLAGS = """--headless --no-sandbox --no-zygote --disable-gpu --disable-dev-shm-usage --no-first-run
    --disable-background-networking --disable-component-update --disable-default-apps --no-pings
    --disable-extensions --disable-sync --disable-breakpad --hide-scrollbars
    --remote-debugging-pipe""".split() + [
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


class Browser:
    """One tab.

    requested   every URL that its pages have asked for
    complaints  uncaught exceptions, and breaches of the content security policy
    """

    def __init__(self, folder, closed_port):
        self.requested, self.complaints = [], []
        self._ids = itertools.count(1)
        self._session = None
        self._input = b""
        self._pipe, theirs = socket.socketpair()
        self._pipe.settimeout(START_PATIENCE)
        with theirs:
            self._process = subprocess.Popen(
                ["sh", "-c", 'exec "$@" 3<&0 4<&0 </dev/null', "sh", "chromium", *FLAGS,
                 f"--proxy-server=127.0.0.1:{closed_port}", f"--user-data-dir={folder}",
                 "about:blank"],
                stdin=theirs, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL,
                env=environment({"HOME": str(folder)}), start_new_session=True)

    def open(self, url, width=1280, height=800):
        if not self._session:
            tab = self.call("Target.createTarget", url="about:blank")
            self._session = self.call("Target.attachToTarget", flatten=True, **tab)["sessionId"]
            for domain in "Network", "Runtime", "Log":
                self.call(f"{domain}.enable")
        self.resize(width, height)
        self.call("Page.navigate", url=url)
        wait_until(lambda: self.evaluate("document.readyState") == "complete")

    def resize(self, width, height):
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=height,
                  deviceScaleFactor=1, mobile=False)

    def prefer(self, scheme):
        """`scheme` is "light" or "dark"."""
        self.call("Emulation.setEmulatedMedia",
                  features=[{"name": "prefers-color-scheme", "value": scheme}])

    def press(self, key, code):
        """Presses a key, given by its name and its virtual key code."""
        text = {"text": "\r"} if key == "Enter" else {}
        self.call("Input.dispatchKeyEvent", type="keyDown", key=key, windowsVirtualKeyCode=code,
                  **text)
        self.call("Input.dispatchKeyEvent", type="keyUp", key=key, windowsVirtualKeyCode=code)

    def tap(self, selector, across=0.5):
        """Touches an element, this far across it."""
        x, y = self.evaluate(f"""{{
            const node = document.querySelector({json.dumps(selector)});
            node.scrollIntoView({{block: "center"}});
            const box = node.getBoundingClientRect();
            [box.left + box.width * {across}, box.top + box.height / 2] }}""")
        self.call("Input.dispatchTouchEvent", type="touchStart", touchPoints=[{"x": x, "y": y}])
        self.call("Input.dispatchTouchEvent", type="touchEnd", touchPoints=[])

    def evaluate(self, script):
        reply = self.call("Runtime.evaluate", expression=script, returnByValue=True,
                          awaitPromise=True)
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def texts(self, selector):
        """The text of each visible element that matches."""
        return self.evaluate(f"[...document.querySelectorAll({json.dumps(selector)})]"
                             ".filter(node => node.checkVisibility()).map(node => node.innerText)")

    def call(self, method, **params):
        command = {"id": next(self._ids), "method": method, "params": params}
        if self._session:
            command["sessionId"] = self._session
        self._pipe.sendall(json.dumps(command).encode() + b"\0")
        while (message := self._receive()).get("id") != command["id"]:
            self._note(message.get("method"), message.get("params"))
        assert "error" not in message, message
        return message["result"]

    def close(self):
        os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        self._pipe.close()

    def _receive(self):
        while b"\0" not in self._input:
            more = self._pipe.recv(1 << 16)
            assert more, "Chromium exited"
            self._input += more
        message, self._input = self._input.split(b"\0", 1)
        return json.loads(message)

    def _note(self, event, details):
        if event == "Network.requestWillBeSent":
            self.requested.append(details["request"]["url"])
        elif event == "Runtime.exceptionThrown":
            self.complaints.append(details)
        elif event == "Log.entryAdded" and details["entry"]["source"] == "security":
            self.complaints.append(details)
