"""WandbLogger's child process. It makes the calls of the wandb package that the requests on standard input ask for.

The build puts this text into the library. The only argument is how many seconds to go on for once the parent is gone.

Standard input is a socket. A request is a line of JSON, followed by as many bytes as its "bytes" says. The answer is
a line that starts with "done", with "refused" if only this request is lost, or with "failed" if the process ends.
"""

import sys

# The working directory may have modules of any name, and has wandb's folder of runs, which would pass for the package.
if "" in sys.path:
    sys.path.remove("")

import contextlib
import importlib.util
import io
import json
import os
import select
import signal
import threading
import time
from collections.abc import Iterator
from typing import Any

Fields = dict[str, Any]

STEP = "trainer/global_step"


class Refused(Exception):
    """wandb can't take one value, but may take others."""


class Run:
    """A run of wandb, used as Lightning's WandbLogger uses it."""

    def __init__(self, arguments: Fields, program: str) -> None:
        self.wandb = importlib.import_module("wandb")
        # This process has neither the output nor the code of the program that trains.
        settings = self.wandb.Settings(console="off", program=program, program_relpath=program, save_code=False)
        self.run = self.wandb.init(**arguments, settings=settings)
        self.run.define_metric(STEP)
        self.run.define_metric("*", step_metric=STEP, step_sync=True)
        self.exit_code = 1

    def perform(self, request: Fields, payload: bytes) -> None:
        """Carry out one request."""
        call = request["call"]
        self.exit_code = request.get("exit_code", 1)
        if call == "metrics":
            self.run.log({**request["values"], STEP: request["step"]})
        elif call == "finish":
            self.run.finish(exit_code=self.exit_code)
        elif call == "config":
            with refusable("the config"):
                self.run.config.update(request["values"], allow_val_change=True)
        elif call != "status":
            with refusable(f"the {call} {request['key']!r:.100}"):
                self.run.log({request["key"]: self.media(request, payload), STEP: request["step"]})

    def media(self, request: Fields, payload: bytes) -> object:
        """Return wandb's object for a text, a histogram or an image."""
        if request["call"] == "text":
            return self.wandb.Table(columns=["text"], data=[[request["text"]]])
        if request["call"] == "histogram":
            return self.wandb.Histogram(np_histogram=(request["counts"], request["edges"]))
        if not importlib.util.find_spec("PIL"):
            raise ImportError(f"wandb needs Pillow for images. Run `{sys.executable} -m pip install pillow`")
        return [self.wandb.Image(importlib.import_module("PIL.Image").open(io.BytesIO(payload)))]


def describe(error: BaseException) -> str:
    """Return an exception as one line."""
    return " ".join(f"{type(error).__name__}: {error}".split())


@contextlib.contextmanager
def refusable(what: str) -> Iterator[None]:
    """Turn any exception into a refusal of `what`."""
    try:
        yield
    except Exception as error:
        raise Refused(f"{what}: {describe(error)}") from error


def detach() -> int:
    """Let go of all that came from the parent but the socket, and return that."""
    # A scheduler signals all processes of a job, and the parent decides what that means. Until now, all are blocked.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGTTOU):
        signal.signal(number, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    os.closerange(3, max(map(int, os.listdir("/dev/fd"))) + 1)
    socket = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return socket


def end_after_parent(socket: int, seconds: float) -> None:
    """End the process so long after the parent has gone, even if wandb hangs."""
    hang_up = select.poll()
    hang_up.register(socket, select.POLLHUP)
    hang_up.poll()
    time.sleep(seconds)
    os._exit(1)


def serve(socket: int) -> None:
    """Answer requests until the run is finished, or has failed, or the parent is gone."""

    def answer(line: str) -> None:
        os.write(socket, line[:1000].encode(errors="replace") + b"\n")

    run = None
    requests = os.fdopen(socket, "rb", closefd=False)
    try:
        while (line := requests.readline()).endswith(b"\n"):
            request = json.loads(line)
            payload = requests.read(request.get("bytes", 0))
            if request["call"] == "check":
                return answer("done" if importlib.util.find_spec("wandb") else f"failed {sys.executable}")
            if run is None:
                run = Run(request["arguments"], request["program"])
                answer(f"done {os.path.dirname(run.run.dir)}")
                continue
            try:
                run.perform(request, payload)
                answer("done")
            except Refused as refusal:
                answer(f"refused {refusal}")
            if request["call"] == "finish":
                return None
    except Exception as error:
        with contextlib.suppress(OSError):  # The parent may be gone.
            answer(f"failed {describe(error)}")
    if run is not None:
        try:
            run.run.finish(exit_code=run.exit_code)
        except Exception:
            os._exit(1)  # wandb's own exit handler would fail likewise, and print its stack.
    return None


if __name__ == "__main__":
    parent = detach()
    threading.Thread(target=end_after_parent, args=(parent, float(sys.argv[1])), daemon=True).start()
    serve(parent)
