"""Runs the tests of this folder, or says why it can't. Usage: run.py [UNITTEST_ARGUMENT]...

They run in namespaces of their own. There they have no network but the one that they build, and their files are in
memory. However this process ends, the kernel ends all that they have started and forgets all that they have made.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

PACKAGES = {
    "ip": "iproute2",
    "mpirun.openmpi": "openmpi-bin",
    "munged": "munge",
    "nsenter": "util-linux",
    "sbatch": "slurm-client",
    "setpriv": "util-linux",
    "slurmctld": "slurmctld",
    "slurmd": "slurmd",
    "unshare": "util-linux",
}
ISOLATED = ["unshare", "--net", "--mount", "--pid", "--mount-proc", "--kill-child"]


def obstacle():
    if os.geteuid() != 0:
        return "they need root, to make network namespaces"
    if missing := sorted({package for program, package in PACKAGES.items() if not shutil.which(program)}):
        return f"they need more of Debian's packages: apt-get install --no-install-recommends {' '.join(missing)}"
    trial = [*ISOLATED, "--uts", "--ipc", "ip", "link", "add", "type", "veth"]
    done = subprocess.run(trial, capture_output=True, text=True)
    if done.returncode != 0:
        return f"this machine refuses namespaces or veth links, as most containers do ({done.stderr.strip()})"
    return None


def main():
    if reason := obstacle():
        print(f"SKIPPED the cluster tests, because {reason}")
        return 0
    tests = [sys.executable, "-B", "-m", "unittest", "--verbose", *sys.argv[1:]]
    # The shell is the namespace's first process, and collects the orphans.
    first = ["sh", "-c", 'mount -t tmpfs cluster /var/spool && "$@"; exit $?', "sh", *tests]
    here = Path(__file__).resolve().parent
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("SLURM_", "SBATCH_"))}
    environment = inherited | {"FULGUR_CLUSTER": "/var/spool", "PYTHONPATH": str(here.parent / "programs")}
    return subprocess.run(["setpriv", "--pdeathsig=KILL", *ISOLATED, *first], cwd=here, env=environment).returncode


if __name__ == "__main__":
    sys.exit(main())
