"""A project outside the checkout builds the first program against Fulgur, and runs it."""

import shutil

from support import BIN, ROOT, InScratchFolder

TOOLCHAIN = ROOT / ".env"


class Consumer(InScratchFolder):
    def build_and_run(self, prefixes, *settings):
        shutil.copytree(ROOT / "tests/package/consumer", self.folder / "project")
        shutil.copy(ROOT / "tests/programs/first_program.cpp", self.folder / "project")
        compiler = f"-DCMAKE_CXX_COMPILER={TOOLCHAIN / 'bin/clang++'}"
        search = f"-DCMAKE_PREFIX_PATH={';'.join(map(str, prefixes))}"
        self.run_program("cmake", "-GNinja", "-Sproject", "-Bbuild", compiler, search, *settings)
        self.run_program("cmake", "--build", "build", "--target", "first_program", timeout=1800)
        self.assertIn("best: ", self.run_program(self.folder / "build/first_program").stdout)


class Installed(Consumer):
    def test_from_the_archive_in_any_place(self):
        self.run_program("cpack", "--config", BIN.parent / "CPackConfig.cmake", "-B", "archives")
        shutil.unpack_archive(next(self.folder.glob("archives/*.tar.gz")), self.folder / "else where", filter="data")
        (prefix,) = (self.folder / "else where").iterdir()
        self.build_and_run([prefix, TOOLCHAIN])
        self.assertIn(
            "state_dict",
            self.run_program(prefix / "bin/fulgur", "inspect", "--json", next(self.folder.rglob("*.ckpt"))).stdout,
        )
        libraries = {file.name for file in (BIN.parent / "lib").glob("libfulgur*.so.*")}
        self.assertEqual({file.name for file in prefix.glob("lib*/libfulgur*.so.*")}, libraries)
        for file in prefix.rglob("*.cmake"):
            self.assertNotIn(str(ROOT), file.read_text(), file)
