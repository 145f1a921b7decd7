"""Two hosts that are joined only to each other. They share one folder, and each has a disk of its own."""

import contextlib
import os
import shlex
import signal
import subprocess
import tempfile
import time
from pathlib import Path

# Only run.py sets this, inside the namespaces that keep all of this from the rest of the machine.
SCRATCH = Path(os.environ["FULGUR_CLUSTER"])
ADDRESSES = {"node1": "192.0.2.1", "node2": "192.0.2.2"}


def wait_until(condition, seconds, explain=str):
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise AssertionError(f"Still waiting after {seconds} s. {explain()}")
        time.sleep(0.05)


class Host:
    def __init__(self, name, cluster):
        self.name = name
        own = cluster.folder / name
        self.disk, self.temporary = own / "disk", own / "tmp"
        self.disk.mkdir(parents=True)
        self.temporary.mkdir()
        # As Debian installs it, a host's own name is a loopback address.
        others = [f"{address} {other}\n" for other, address in ADDRESSES.items() if other != name]
        (own / "hosts").write_text("".join(["127.0.0.1 localhost\n", f"127.0.1.1 {name}\n", *others]))
        (own / "nsswitch.conf").write_text("passwd: files\ngroup: files\nhosts: files\n")
        setup = f"""
            echo {name} > /proc/sys/kernel/hostname
            mount --bind {own}/hosts /etc/hosts
            mount --bind {own}/nsswitch.conf /etc/nsswitch.conf
            mount --bind {self.disk} {cluster.private}
            mount -t tmpfs shm /dev/shm
            ip link set lo up
            echo ready
            exec sleep infinity
        """
        command = ["unshare", "--net", "--uts", "--mount", "--ipc", "sh", "-ec", setup]
        self.keeper = subprocess.Popen(command, stdout=subprocess.PIPE)
        with self.keeper.stdout as said:
            assert said.readline() == b"ready\n"

    def command(self, *words, folder="/", **settings):
        """The command line that runs `words` on this host."""
        variables = [f"{name}={value}" for name, value in ({"TMPDIR": self.temporary} | settings).items()]
        enter = ["nsenter", f"--target={self.keeper.pid}", "--net", "--uts", "--mount", "--ipc"]
        return [*enter, "env", f"--chdir={folder}", *variables, *map(str, words)]

    def run(self, *words, **settings):
        done = subprocess.run(self.command(*words, **settings), capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, f"{words}: {done.stdout}{done.stderr}"
        return done.stdout

    def processes(self, program=None):
        """The ids of those that live on this host, or of those among them that run `program`."""
        network = os.readlink(f"/proc/{self.keeper.pid}/ns/net")
        found = []
        for entry in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if os.readlink(entry / "ns/net") == network and program in (None, (entry / "exe").readlink().name):
                    found.append(int(entry.name))
        return [process for process in found if process != self.keeper.pid]

    def send(self, number, program=None):
        processes = self.processes(program)
        for process in processes:
            with contextlib.suppress(ProcessLookupError):
                os.kill(process, number)
        return processes

    def set_link(self, state):
        self.run("ip", "link", "set", "eth0", state)

    def power_off(self):
        """The link goes first, so that nobody hears of the end of the processes."""
        self.set_link("down")
        self.kill_processes()

    def kill_processes(self):
        wait_until(lambda: not self.send(signal.SIGKILL), 30)


class Cluster(contextlib.ExitStack):
    def __init__(self):
        super().__init__()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(dir=SCRATCH)))
        self.folder.chmod(0o755)
        self.shared, self.private = self.folder / "shared", self.folder / "private"
        self.shared.mkdir()
        self.private.mkdir()
        self.children = []
        self.hosts = self.first, self.second = [Host(name, self) for name in ADDRESSES]
        self.callback(self.shut_down)
        peer = ["peer", "name", "eth0", "netns", self.second.keeper.pid]
        self.first.run("ip", "link", "add", "eth0", "type", "veth", *peer)
        for host in self.hosts:
            host.run("ip", "address", "add", f"{ADDRESSES[host.name]}/24", "dev", "eth0")
            host.set_link("up")

    def spawn(self, command, log):
        with open(log, "a") as file:
            child = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=file, stderr=subprocess.STDOUT)
        self.children.append(child)
        return child

    def remote_shell(self):
        """A script that does what `ssh HOST COMMAND` would, which includes hanging if the host dies."""
        cases = [f'{host.name}) shift; {shlex.join(host.command("sh", "-c"))} "$*" && exit;;' for host in self.hosts]
        script = self.folder / "remote_shell"
        script.write_text("\n".join(["#!/bin/sh", 'case "$1" in', *cases, "esac", "exec sleep infinity\n"]))
        script.chmod(0o755)
        return script

    def shut_down(self):
        for host in self.hosts:
            host.kill_processes()
        for child in [*self.children, *(host.keeper for host in self.hosts)]:
            child.kill()
            child.wait()
