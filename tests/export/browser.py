"""Headless Chromium, driven through a pair of pipes."""

import base64
import itertools
import json
import os
import subprocess
import time

from tests.export.running import need

FLAGS = [
    *("--headless", "--use-angle=swiftshader", "--enable-unsafe-swiftshader", "--disable-quic"),
    *("--no-first-run", "--disable-background-networking", "--disable-component-update", "--disable-sync"),
    *("--remote-debugging-pipe", "--window-size=1200,750"),
]


class ScriptError(Exception):
    pass


class Browser:
    def __init__(self, profile):
        need("chromium")
        flags = [*FLAGS, f"--user-data-dir={profile}", *["--no-sandbox"] * (os.geteuid() == 0)]
        # It reads commands from descriptor 3, and answers on 4.
        script = 'exec chromium "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1'
        self._process = subprocess.Popen(["sh", "-c", script, "sh", *flags], stdin=-1, stdout=-1)
        self._numbers, self._unread, self._session, self.errors = itertools.count(), b"", {}, []
        page = self.send("Target.createTarget", url="about:blank")
        self._session = self.send("Target.attachToTarget", **page, flatten=True)
        self.send("Runtime.enable")

    def close(self):
        self._process.communicate(b'{"id": -1, "method": "Browser.close"}\0', timeout=60)

    def send(self, method, **params):
        number = next(self._numbers)
        request = {"id": number, "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(request).encode() + b"\0")
        self._process.stdin.flush()
        while (message := self._receive()).get("id") != number:
            if message.get("method") == "Runtime.exceptionThrown":
                self.errors.append(message["params"])
        assert "error" not in message, message
        return message["result"]

    def _receive(self):
        while b"\0" not in self._unread:
            more = self._process.stdout.read1()
            assert more, "Chromium has ended"
            self._unread += more
        message, _, self._unread = self._unread.partition(b"\0")
        return json.loads(message)

    def evaluate(self, script):
        answer = self.send("Runtime.evaluate", expression=script, awaitPromise=True, returnByValue=True)
        if "exceptionDetails" in answer:
            raise ScriptError(answer["result"].get("description"))
        return answer["result"].get("value")

    def wait_for(self, condition):
        """It takes a script, or a function."""
        deadline = time.monotonic() + 120
        while not (condition() if callable(condition) else self.evaluate(condition)):
            assert time.monotonic() < deadline and not self.errors, (condition, self.errors)
            time.sleep(0.02)

    def open(self, path):
        self.send("Page.navigate", url=path.as_uri())
        self.wait_for(f"location.href === {path.as_uri()!r} && document.readyState === 'complete'")

    def choose_file(self, path):
        found = self.send("Runtime.evaluate", expression="document.querySelector('[type=file]')")["result"]
        self.send("DOM.setFileInputFiles", files=[str(path)], objectId=found["objectId"])

    def screenshot(self, path):
        path.write_bytes(base64.b64decode(self.send("Page.captureScreenshot")["data"]))
