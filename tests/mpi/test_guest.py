"""Runs mpi_subject under the real mpiexec of each MPI, with host.cpp compiled against that MPI's header.

FULGUR_TEST_OPENMPI names another prefix of Open MPI to test.
"""

import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

from support import BIN, ROOT, InScratchFolder

SIMULATE = BIN / "on_simulated_gpu"
# Whatever doesn't go through shared memory stays on loopback.
LOCAL = ["UCX_TLS=self,sm", "FI_PROVIDER=tcp", "FI_TCP_IFACE=lo", "CUDA_VISIBLE_DEVICES=", "OMP_NUM_THREADS=1"]
# Runs a command in a network that has nothing but loopback, which the ioctl SIOCSIFFLAGS turns on.
LOOPBACK_UP = "import fcntl, socket, struct; fcntl.ioctl(socket.socket(), 0x8914, struct.pack('16sh22x', b'lo', 1))"
THEN_RUN = "import os, sys; os.execvp(sys.argv[1], sys.argv[1:])"
ALONE = ["unshare", "--map-root-user", "--net", sys.executable, "-c", f"{LOOPBACK_UP}; {THEN_RUN}"]


def has_namespaces():
    return subprocess.run([*ALONE, "true"], capture_output=True).returncode == 0


class AnyMpi:
    defines = ()
    library = "mpi"

    @classmethod
    def setUpClass(cls):
        folder = tempfile.TemporaryDirectory()
        cls.addClassCleanup(folder.cleanup)
        cls.host = Path(folder.name) / "host.so"
        includes = [f"-I{ROOT / part}" for part in ("include", "src", "tests")] + [f"-I{cls.prefix}/include"]
        libraries = [f"-L{cls.prefix}/lib", f"-Wl,-rpath,{cls.prefix}/lib", f"-l{cls.library}"]
        compiler = [ROOT / ".env/bin/clang++", "-std=c++20", "-shared", "-fPIC", *cls.defines, *includes]
        subprocess.run([*compiler, ROOT / "tests/mpi/host.cpp", "-o", cls.host, *libraries], check=True)

    def run_tests(self, ranks, tests, *settings, within=()):
        launcher = [*within, self.prefix / "bin/mpiexec", *self.options, "-n", str(ranks)]
        subject = ["env", f"FULGUR_TEST_HOST={self.host}", *settings, BIN / "mpi_subject", f"--gtest_filter={tests}"]
        done = self.run_program("env", *LOCAL, *self.settings, *launcher, *subject)
        self.assertEqual(len([line for line in done.stdout.splitlines() if "[  PASSED  ]" in line]), ranks)
        self.assertNotIn("] 0 tests", done.stdout)
        self.assertNotRegex(done.stdout + done.stderr, "failed too|WARN|unexpected|not matched")


class WholeMpi(AnyMpi):
    def test_three_ranks(self):
        self.run_tests(3, "-Last.*")

    def test_a_rank_finalizes_early(self):
        self.run_tests(2, "Last.FinalizesWhileOthersTrain")

    def test_a_rank_makes_no_trainer(self):
        self.run_tests(2, "Last.LeavesARankOut")

    def test_requeues_when_asked_and_after_the_solver(self):
        self.run_tests(2, "Last.AsksForARequeue", *self.pretend_slurm())
        self.assertEqual((self.folder / "requeued").read_text(), "requeue 45\nwhole")


class Mpich(AnyMpi):
    prefix = ROOT / ".env/solvers"
    options = ("-launcher", "fork", "-hosts", "127.0.0.1", "-localhost", "127.0.0.1")
    settings = ()


class WithMpich(Mpich, WholeMpi, InScratchFolder):
    def test_three_nodes(self):
        """MPICH then shares no memory, and neither does Fulgur."""
        self.run_tests(3, "Guest.*:Failure.*", "MPIR_CVAR_NOLOCAL=1", "FULGUR_TEST_LINGER=1")

    def test_requeues_only_when_asked(self):
        self.run_tests(2, "Last.AsksForNoRequeue", *self.pretend_slurm())
        self.assertFalse((self.folder / "requeued").exists())

    @unittest.skipUnless(SIMULATE.exists(), "The simulator needs a LibTorch without CUDA.")
    def test_sets_nccl_up(self):
        tests = "Guest.TrainsLike*:Guest.Resumes*:Failure.OfOneRankThrows*:Failure.OfOneTrainer*"
        gpus = ["CUDA_VISIBLE_DEVICES=0,1", "FULGUR_TEST_ACCELERATOR=cuda"]
        self.run_tests(2, tests, within=["env", *gpus, SIMULATE])


class WithTheStandardAbi(Mpich, InScratchFolder):
    defines = ("-DMPI_ABI",)
    library = "mpi_abi"

    def test_two_ranks(self):
        self.run_tests(2, "Binding.*:Guest.HasAllCollectives:Failure.OfOneTrainer*")


@unittest.skipUnless(has_namespaces(), "Open MPI 5 keeps to loopback only in a network namespace.")
class WithOpenMpi(WholeMpi, InScratchFolder):
    prefix = Path(os.environ.get("FULGUR_TEST_OPENMPI", ROOT / ".env/openmpi"))
    defines = ("-DOMPI_SKIP_MPICXX",)
    options = ("--allow-run-as-root", "--oversubscribe", "--bind-to", "none")
    settings = (
        "OMPI_MCA_pml=ob1",
        "OMPI_MCA_btl=self,vader",
        "OMPI_MCA_mpi_yield_when_idle=1",
        "OMPI_MCA_plm_rsh_agent=false",
        *ALONE,
    )


if __name__ == "__main__":
    unittest.main()
