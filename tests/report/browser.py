"""Headless Chromium, driven through its DevTools protocol over a pair of pipes.

As a program: browser.py PAGE.html PICTURE.png [SELECTOR of the last element to show]
"""

import base64
import json
import os
import select
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
DEADLINE_S = 120
WIDTH = 1240
CTRL, SHIFT = 2, 8

# No name resolves, and nothing runs in the background, so the browser stays off the network.
OPTIONS = [
    "--headless",
    "--remote-debugging-pipe",
    "--no-sandbox",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--disable-component-update",
    "--no-first-run",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--disable-lcd-text",
    "--hide-scrollbars",
]


class Browser:
    """One tab. `problems` has its scripts' errors, and `requests` all that it asked for."""

    def __init__(self) -> None:
        assert CHROMIUM
        self.problems: list[str] = []
        self.requests: list[str] = []
        self.loaded = False
        self.pending = b""
        self.serial = 0
        self.session: dict[str, str] = {}
        self.profile = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        # It reads descriptor 3 and writes 4.
        self.process = subprocess.Popen(
            ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", CHROMIUM]
            + [*OPTIONS, f"--user-data-dir={self.profile.name}", "about:blank"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        target = self.call("Target.createTarget", url="about:blank")["targetId"]
        session = self.call("Target.attachToTarget", targetId=target, flatten=True)["sessionId"]
        self.session = {"sessionId": session}
        for domain in "Page", "Runtime", "Network":
            self.call(f"{domain}.enable")

    def close(self) -> None:
        os.killpg(self.process.pid, signal.SIGKILL)
        self.process.communicate()
        self.profile.cleanup()

    def receive(self) -> dict[str, Any]:
        assert self.process.stdout
        while b"\0" not in self.pending:
            ready = select.select([self.process.stdout], [], [], DEADLINE_S)[0]
            more = os.read(self.process.stdout.fileno(), 1 << 20) if ready else b""
            if not more:
                raise RuntimeError("the browser has ended or does not answer")
            self.pending += more
        text, self.pending = self.pending.split(b"\0", 1)
        message: dict[str, Any] = json.loads(text)
        method = message.get("method")
        self.loaded |= method == "Page.loadEventFired"
        if method in ("Runtime.exceptionThrown", "Runtime.consoleAPICalled"):
            self.problems.append(json.dumps(message["params"]))
        if method == "Network.requestWillBeSent":
            self.requests.append(message["params"]["request"]["url"])
        return message

    def call(self, method: str, **params: Any) -> Any:
        assert self.process.stdin
        self.serial += 1
        request = {"id": self.serial, "method": method, "params": params, **self.session}
        self.process.stdin.write(json.dumps(request).encode() + b"\0")
        self.process.stdin.flush()
        while (message := self.receive()).get("id") != self.serial:
            pass
        if "error" in message:
            raise RuntimeError(f"{method}: {message['error']}")
        return message["result"]

    def run(self, script: str) -> Any:
        reply = self.call(
            "Runtime.evaluate", expression=script, returnByValue=True, awaitPromise=True
        )
        if "exceptionDetails" in reply:
            raise RuntimeError(f"{script}: {reply['exceptionDetails']}")
        return reply["result"].get("value")

    def settle(self) -> None:
        """Waits until what has been asked for is drawn."""
        self.run("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")

    def resize(self, width: int, height: int, scale: float = 1) -> None:
        self.call(
            "Emulation.setDeviceMetricsOverride",
            width=width,
            height=height,
            deviceScaleFactor=scale,
            mobile=False,
        )
        self.settle()

    def open(self, page: Path, width: int = WIDTH, height: int = 1000) -> None:
        self.resize(width, height)
        self.problems, self.requests, self.loaded = [], [], False
        self.call("Page.navigate", url=page.resolve().as_uri())
        while not self.loaded:
            self.receive()
        self.settle()

    def mouse(self, kind: str, x: float, y: float, **more: Any) -> None:
        self.call("Input.dispatchMouseEvent", type=f"mouse{kind}", x=x, y=y, **more)
        self.settle()

    def drag(self, start: tuple[float, float], to_x: float, modifiers: int = 0) -> None:
        x, y = start
        self.mouse("Pressed", x, y, button="left", clickCount=1, modifiers=modifiers)
        if to_x != x:
            self.mouse("Moved", to_x, y, button="left", buttons=1, modifiers=modifiers)
        self.mouse("Released", to_x, y, button="left", clickCount=1, modifiers=modifiers)

    def click(self, x: float, y: float) -> None:
        self.drag((x, y), x)

    def picture(self) -> bytes:
        return base64.b64decode(self.call("Page.captureScreenshot")["data"])


def main(page: str, picture: str, last: str = "main") -> None:
    if not CHROMIUM:
        sys.exit("browser.py: there is no chromium")
    browser = Browser()
    try:
        browser.open(Path(page))
        box = f"document.querySelector({json.dumps(last)}).getBoundingClientRect()"
        browser.resize(WIDTH, int(browser.run(f"{box}.bottom")) + 11)
        if browser.problems:
            sys.exit(f"browser.py: the page's script failed: {browser.problems}")
        Path(picture).write_bytes(browser.picture())
    finally:
        browser.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
