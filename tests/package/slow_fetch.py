"""The same project fetches Fulgur with git. That builds the library again, so only `make check-all` runs it."""

import shutil

from support import ROOT
from test_package import TOOLCHAIN, Consumer


class Fetched(Consumer):
    def setUp(self):
        # In the same place each time, it gets what has not changed from ccache.
        self.folder = ROOT / "build/fetched"
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir(parents=True)

    def test_with_git(self):
        commit = self.run_program("git", "-C", ROOT, "rev-parse", "HEAD").stdout.strip()
        self.build_and_run(
            [TOOLCHAIN],
            f"-DFULGUR_URL={ROOT.as_uri()}",
            f"-DFULGUR_COMMIT={commit}",
            f"-DCMAKE_CXX_COMPILER_LAUNCHER={TOOLCHAIN / 'bin/ccache'};sloppiness=pch_defines,time_macros",
            "-DCMAKE_CXX_FLAGS=-Xclang -fno-pch-timestamp",
        )
        self.assertEqual(list(self.folder.glob("build/_deps/fulgur-build/tests")), [])
