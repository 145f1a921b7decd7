"""SLURM on the two hosts, without systemd or cgroups."""

import os
import subprocess

from hosts import ADDRESSES, wait_until

CONFIG = """
ClusterName=fulgur
SlurmctldHost=node1({controller})
SlurmUser=root
AuthInfo=socket={folder}/munge.socket,cred_expire=10
StateSaveLocation={folder}/state
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
SlurmdSpoolDir={folder}/%n
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
ReturnToService=2
SchedulerParameters=sched_interval=2,batch_sched_delay=0
PartitionName=all Nodes=ALL Default=YES State=UP
"""


class Slurm:
    def __init__(self, cluster):
        self.cluster = cluster
        folder = cluster.folder / "slurm"
        folder.mkdir()
        nodes = [f"NodeName={name} NodeAddr={address} CPUs=4\n" for name, address in ADDRESSES.items()]
        (folder / "slurm.conf").write_text(CONFIG.format(folder=folder, controller=ADDRESSES["node1"]) + "".join(nodes))
        self.settings = {"SLURM_CONF": folder / "slurm.conf"}
        self.log = folder / "daemons.log"

        key = folder / "munge.key"
        key.touch(0o600)
        key.write_bytes(os.urandom(128))
        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        self.spawn(cluster.first, "munged", "--foreground", f"--socket={folder}/munge.socket", *files)
        wait_until((folder / "munge.socket").exists, 30, self.log.read_text)
        self.spawn(cluster.first, "slurmctld", "-D")
        for host in cluster.hosts:
            self.spawn(host, "slurmd", "-D", "-N", host.name)
        wait_until(self.is_idle, 60, self.log.read_text)

    def spawn(self, host, *words):
        self.cluster.spawn(host.command(*words, **self.settings), self.log)

    def command(self, *words, **settings):
        return self.cluster.first.command(*words, **self.settings, **settings)

    def run(self, *words, **settings):
        return self.cluster.first.run(*words, **self.settings, **settings)

    def is_idle(self):
        asked = subprocess.run(self.command("sinfo", "--noheader", "--Node", "--format=%t"), capture_output=True)
        return asked.stdout.split() == [b"idle", b"idle"]

    def submit(self, *words, **settings):
        return self.run("sbatch", "--parsable", *words, **settings).strip()

    def job(self, name):
        return dict(word.split("=", 1) for word in self.run("scontrol", "show", "job", name).split() if "=" in word)

    def await_end(self, name, seconds):
        ends = ("COMPLETED", "FAILED", "TIMEOUT", "CANCELLED", "NODE_FAIL")
        wait_until(lambda: self.job(name)["JobState"] in ends, seconds, lambda: self.job(name))
        return self.job(name)
