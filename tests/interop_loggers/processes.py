"""The C++ logger and the servers that it is tested against, as child processes."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.parse
import urllib.request
from pathlib import Path

from support import BIN

# Whatever the developer has set up, these tests talk to their own servers only.
for name in [name for name in os.environ if name.startswith(("MLFLOW_", "WANDB_")) or "_CA_BUNDLE" in name]:
    del os.environ[name]
os.environ.update(no_proxy="127.0.0.1", MLFLOW_DISABLE_TELEMETRY="true", MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false")
os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false")
os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"


def eventually(find, seconds=120):
    """Return the first true result of `find`, which may raise OSError until then."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with contextlib.suppress(OSError):
            if found := find():
                return found
        time.sleep(0.1)
    raise TimeoutError


class Subject:
    """A logger in logger_subject.cpp."""

    def __init__(self, test, kind, **options):
        self.stderr = test.enterContext(tempfile.NamedTemporaryFile())
        command = [BIN / "logger_subject", kind, json.dumps(options)]
        self.process = test.enterContext(
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self.stderr, text=True)
        )
        test.addCleanup(self.kill)

    def call(self, method, content=None, **more):
        print(json.dumps({"method": method, "content": content, **more}), file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline()
        assert answer, self.said()
        return json.loads(answer)

    def log_steps(self, steps, offset=0):
        for step in steps:
            self.call("log_metrics", {"loss": step + offset}, step=step)

    def said(self):
        return Path(self.stderr.name).read_text()

    def end(self):
        """Let the program end as usual, which destroys the logger."""
        self.process.stdin.close()
        assert self.process.wait() == 0, self.said()

    def kill(self):
        self.process.kill()
        self.process.wait()


class Server:
    """A program that listens on a free loopback port, and can be stopped and started on it again."""

    def __init__(self, command, folder, probe):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        self.url = f"http://127.0.0.1:{port}"
        self.command = [*command, "--host", "127.0.0.1", "--port", str(port)]
        self.folder, self.probe, self.process = Path(folder), probe, None

    def start(self):
        log = self.folder / "server.log"
        with log.open("a") as out:
            self.process = subprocess.Popen(self.command, cwd=self.folder, stdout=out, stderr=out, process_group=0)
        eventually(lambda: self.process.poll() is not None or self.fetch(self.probe))
        assert self.process.poll() is None, log.read_text()

    def stop(self):
        if self.process:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
            self.process = None

    def fetch(self, path, content=None, **query):
        body = None if content is None else json.dumps(content).encode()
        url = f"{self.url}/{path}?{urllib.parse.urlencode(query)}"
        request = urllib.request.Request(url, body, {"Content-Type": "application/json"})
        try:
            with urllib.request.urlopen(request, timeout=60) as reply:
                return reply.read()
        except OSError as error:
            error.add_note((self.folder / "server.log").read_text()[-2000:])
            raise

    def ask(self, path, content=None, **query):
        return json.loads(self.fetch(path, content, **query))
