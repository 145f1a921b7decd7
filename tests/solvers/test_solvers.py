"""Programs in C and Fortran, built with the flags of pkg-config and run by a real mpiexec."""

import csv
import re
import shlex
import subprocess

from support import BIN, ROOT, InScratchFolder

HERE = ROOT / "tests/solvers"
MPICH = ROOT / ".env/solvers"
NET = ROOT / "tests/unit/models/files/net.pt2"
SETTINGS = ["env", f"PATH={MPICH}/bin:/usr/bin:/bin", f"PKG_CONFIG_PATH={BIN.parent}/lib/pkgconfig"]
# Whatever doesn't go through shared memory stays on loopback.
SETTINGS += ["UCX_TLS=self,sm", "FI_PROVIDER=tcp", "FI_TCP_IFACE=lo", "CUDA_VISIBLE_DEVICES=", "OMP_NUM_THREADS=1"]
MPIEXEC = [*SETTINGS, "mpiexec", "-launcher", "fork", "-hosts", "127.0.0.1", "-localhost", "127.0.0.1"]
STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic"]


def pkg_config(*question):
    return shlex.split(subprocess.check_output([*SETTINGS, "pkgconf", *question, "fulgur"], text=True))


def named_lines(text):
    return dict(line.split(": ", 1) for line in text.splitlines())


class WithConfig(InScratchFolder):
    def setUp(self):
        super().setUp()
        config = f"seed_everything: 3\nmodel: {{path: {NET}, loss: mse_loss}}\n"
        config += "optimizer: {class_path: SGD, init_args: {lr: 0.1}}\ntrainer: {rank_timeout: {seconds: 100}}"
        (self.folder / "config.yaml").write_text(config)
        (self.folder / "without_model.yaml").write_text(config.replace(str(NET), "absent.pt2"))


class FortranModule(WithConfig):
    def compile(self, *arguments, status=0):
        module = pkg_config("--variable=fortran_source")
        return self.run_program(*SETTINGS, "gfortran", "-std=f2018", *STRICT, *module, *arguments, status=status)

    def test_each_function_and_kind_of_array(self):
        for flags in (["-O2"], ["-fcheck=all,no-array-temps", "-ffpe-trap=invalid,zero,overflow"]):
            self.compile(*flags, HERE / "module_subject.f90", *pkg_config("--libs"))
            self.run_program(*SETTINGS, "./a.out", "config.yaml")
            self.assertTrue((self.folder / "with blanks.ckpt").exists())
        with open(self.folder / "fulgur_logs/version_0/metrics.csv") as file:
            rows = list(csv.DictReader(file))
        self.assertEqual([rows[0]["energy"], rows[1]["mass"]], ["1.5", "0.1"])

    def test_keeps_no_address_of_a_temporary_copy(self):
        program = """use fulgur
            type cell; integer :: tag; real :: value; end type
            type(cell), target :: cells(4)
            real, target :: x(4, 4)
            real :: plain(4)
            type(fulgur_array) :: array
            array = fulgur_array({})
            end"""
        for argument in ("x(:, 2:3)", "x(2:3, :)", "x(1, :)", "2 * x", "plain", "cells%value"):
            with self.subTest(argument):
                (self.folder / "main.f90").write_text(program.format(argument))
                self.compile("-w", "-fsyntax-only", "main.f90", status=0 if argument == "x(:, 2:3)" else 1)


class Ranks(WithConfig):
    def test_fail_together_resume_exactly_and_train_apart(self):
        flags = pkg_config("--cflags", "--libs")
        self.run_program(*SETTINGS, "mpicc", "-std=c99", *STRICT, HERE / "ranks_subject.c", "-lm", *flags)
        self.run_program(*MPIEXEC, "-n", "2", "./a.out")
        first, second = (named_lines((self.folder / f"{rank}.txt").read_text()) for rank in (0, 1))

        causes = {"config": "absent.yaml", "model": "absent.pt2", "null": "target 1 is a null pointer"}
        causes |= {"shape": "and the target [5, 1]", "path": "path is a null pointer"}
        for mistake, cause in causes.items():
            self.assertIn(cause, second[mistake])
            self.assertIn(cause, first[mistake])
            self.assertIn("rank 1", first[mistake])
        self.assertEqual(first["prediction"], "ok")
        self.assertIn("output 1 has the shape [5, 1]", second["prediction"])

        for rank in (first, second):
            self.assertEqual((rank["together from"], rank["resumed from"]), ("0", "3"))
            self.assertEqual(rank["resumed"], rank["together"])
            self.assertEqual(rank["subset"], rank["alone"])
            self.assertNotEqual(rank["alone"], rank["together"])
        self.assertNotEqual(first["alone"], second["alone"])


class UnequalRanks(InScratchFolder):
    def setUp(self):
        super().setUp()
        flags = pkg_config("--cflags", "--libs")
        self.run_program(*SETTINGS, "mpicc", "-std=c99", *STRICT, HERE / "unequal_subject.c", "-lm", *flags)

    def learn(self, name, ranks, steps, model, data="{}", callbacks="[]"):
        """What all ranks have printed alike: the step, the skipped ones, two losses and a prediction."""
        config = f"seed_everything: 3\nmodel: {model}\ndata: {data}\noptimizer: SGD\n"
        config += f"trainer: {{default_root_dir: {name}, precision: 64-true, callbacks: {callbacks}}}"
        (self.folder / f"{name}.yaml").write_text(config)
        lines = self.run_program(*MPIEXEC, "-n", str(ranks), "./a.out", f"{name}.yaml", str(steps)).stdout.splitlines()
        self.assertEqual(lines, lines[:1] * ranks)
        return [float(word) for word in lines[0].split()]

    def test_learn_what_one_rank_does_and_predict_alike(self):
        alone, together = (self.learn(f"on_{ranks}", ranks, 12, "{mlp: [8]}") for ranks in (1, 2))
        self.assertEqual(together[:2], [12, 1])
        for one, other in zip(alone, together, strict=True):
            self.assertAlmostEqual(one, other, delta=1e-6 * abs(one))
        self.assertEqual(self.learn("norms", 2, 12, f"{{path: {NET}, loss: mse_loss}}")[:2], [12, 1])

    def test_resume_exactly_with_a_replay_buffer_and_on_other_ranks(self):
        options = {"model": "{mlp: [8]}", "data": "{replay: {capacity: 9}}"}
        self.learn("parts", 2, 7, **options)
        self.assertEqual(self.learn("parts", 2, 12, **options), self.learn("whole", 2, 12, **options))
        self.assertEqual(self.learn("parts", 1, 14, **options)[:2], [14, 1])

    def test_stop_together_on_what_rank_0_logs(self):
        stopping = "[{class_path: EarlyStopping, init_args: {monitor: drift, patience: 3}}]"
        self.assertEqual(self.learn("early", 2, 12, "{mlp: [8]}", callbacks=stopping)[0], 4)


class Heat(InScratchFolder):
    ERROR = "error of the surrogate, as a share of the change"
    TEMPERATURE = "root mean square of the temperature"

    def solve(self, language, ranks, *more_config):
        config = (ROOT / "examples/heat/heat.yaml").read_text()
        (self.folder / "heat.yaml").write_text(config + "\n".join(more_config))
        done = self.run_program(*MPIEXEC, "-n", str(ranks), BIN / f"heat_{language}", "heat.yaml")
        return {name: float(value) for name, value in named_lines(done.stdout).items()}, done.stderr

    def test_learn_a_surrogate_and_survive_a_failure(self):
        (self.folder / "blocked").mkdir()
        (self.folder / "blocked/late").write_text("A file, where the first save wants a folder.")
        saving = "{dirpath: blocked, filename: 'late/{step}', every_n_train_steps: 50}"
        failing = f"  callbacks: [{{class_path: ModelCheckpoint, init_args: {saving}}}]"
        temperatures = set()
        for language in ("c", "fortran"):
            with self.subTest(language):
                results, complaints = self.solve(language, 2)
                self.assertEqual(complaints, "")
                self.assertLess(results[self.ERROR], 0.1)
                temperatures.add(results[self.TEMPERATURE])

                for ranks, mistake, cause in ((2, failing, "fulgur_train: .*late"), (3, "  max_step: 1", "max_steps")):
                    results, complaints = self.solve(language, ranks, mistake)
                    self.assertEqual(len(re.findall(f"going on without a surrogate: .*{cause}", complaints)), 1)
                    self.assertNotIn(self.ERROR, results)
                    temperatures.add(results[self.TEMPERATURE])
        self.assertEqual(len(temperatures), 1, "the solver's result depends on neither language, ranks nor training")
