"""Programs in C and Fortran build against the installed package with nothing but pkg-config's flags."""

import re
import shlex
import subprocess

from support import BIN, ROOT, InScratchFolder

TOOLCHAIN = ROOT / ".env"
SOLVERS = TOOLCHAIN / "solvers/bin"


class PkgConfig(InScratchFolder):
    def setUp(self):
        super().setUp()
        self.run_program("cmake", "--install", BIN.parent, "--prefix", "installed")
        self.prefix = (self.folder / "installed").rename(self.folder / "else where")
        (self.lib,) = self.prefix.glob("lib*")
        (self.folder / "config.yaml").write_text(
            f"model: {{path: {ROOT / 'tests/unit/models/files/net.pt2'}, loss: mse_loss}}\n"
            "optimizer: {class_path: SGD, init_args: {lr: 0.1}}\ntrainer: {accelerator: cpu}"
        )

    def pkg_config(self, *question):
        answer = self.run_program("env", f"PKG_CONFIG_PATH={self.lib}/pkgconfig", SOLVERS / "pkgconf", *question)
        return shlex.split(answer.stdout)

    def build_and_run_fortran(self, *sources_and_flags):
        self.run_program(SOLVERS / "gfortran", *sources_and_flags)
        self.run_program("./a.out", "config.yaml")

    def test_the_manuals_c_program(self):
        (program,) = re.findall(r"```c\n(#include.*?)```", (ROOT / "docs/guide/09-solvers.md").read_text(), re.DOTALL)
        (self.folder / "main.c").write_text(program)
        (self.folder / "heat.yaml").write_text("model: {mlp: [32, 32]}")
        flags = self.pkg_config("--cflags", "--libs", "fulgur")
        self.run_program(SOLVERS / "gcc", "-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "main.c", *flags)
        self.assertEqual(self.run_program("./a.out").stdout, "trained on 100 batches\n")

    def test_the_manuals_files_to_ship_are_all_that_a_program_needs(self):
        (program,) = re.findall(r"```c\n(#include.*?)```", (ROOT / "docs/guide/09-solvers.md").read_text(), re.DOTALL)
        (recipe,) = re.findall(r"```sh\n(needs.*?)```", (ROOT / "docs/guide/10-services.md").read_text(), re.DOTALL)
        (self.folder / "main.c").write_text(program)
        (self.folder / "heat.yaml").write_text("model: {mlp: [256, 256]}")
        flags = [f"-I{ROOT}/include", f"-L{BIN.parent}/lib", f"-Wl,-rpath,{BIN.parent}/lib", "-lfulgur_c"]
        self.run_program(SOLVERS / "gcc", "main.c", *flags, "-Wl,--allow-shlib-undefined", "-o", "service")
        self.run_program("sh", "-ec", recipe)
        elsewhere = ["unshare", "--map-root-user", "--mount", "sh", "-ec"]
        if subprocess.run([*elsewhere, "true"], check=False).returncode != 0:
            self.skipTest("Hiding the checkout takes a mount namespace.")
        alone = f"mount -t tmpfs none {shlex.quote(str(ROOT))}; LD_LIBRARY_PATH=shipped/lib shipped/service"
        self.assertEqual(self.run_program(*elsewhere, alone).stdout, "trained on 100 batches\n")

    def test_the_fortran_module_from_its_source(self):
        (source,) = self.pkg_config("--variable=fortran_source", "fulgur")
        self.assertTrue(source.startswith(str(self.prefix)), source)
        subject = ROOT / "tests/solvers/module_subject.f90"
        self.build_and_run_fortran(source, subject, *self.pkg_config("--libs", "fulgur"))

    def test_the_compiled_fortran_module(self):
        settings = ["-DFULGUR_FORTRAN=ON", f"-DCMAKE_Fortran_COMPILER={SOLVERS / 'gfortran'}"]
        settings += [f"-DCMAKE_CXX_COMPILER={TOOLCHAIN / 'bin/clang++'}", f"-DCMAKE_PREFIX_PATH={TOOLCHAIN}"]
        self.run_program("cmake", "-GNinja", f"-S{ROOT}", "-Bbuild", *settings)
        self.run_program("cmake", "--build", "build", "--target", "fulgur_fortran")
        self.run_program("cmake", "--install", "build", "--prefix", self.prefix, "--component", "fortran")
        subject = ROOT / "tests/solvers/module_subject.f90"
        self.build_and_run_fortran(subject, *self.pkg_config("--cflags", "--libs", "fulgur-fortran"))

    def test_the_library_shows_just_the_headers_functions(self):
        declared = re.findall(r"^\w.* (fulgur_\w+)\(", (self.prefix / "include/fulgur/c.h").read_text(), re.MULTILINE)
        listing = self.run_program("nm", "--dynamic", "--defined-only", self.lib / "libfulgur_c.so").stdout
        shown = {re.split("[ @]", line)[2] for line in listing.splitlines()} - {"FULGUR_1", "FULGUR_2"}
        self.assertIn("fulgur_train", shown)
        self.assertEqual(shown, set(declared))
