import sys
import unittest

from support import ROOT, InScratchFolder

HEADER = """enum class Pace { Slow, Fast };

struct WalkOptions {
  /// How fast to go, with
  /// a "second" line.
  std::optional<Pace> pace{};
  /// Counted in `metres`.
  double stride = 0.5;
};
"""


class Options(InScratchFolder):
    def setUp(self):
        super().setUp()
        for folder in ("include", "docs/reference", "src/cli"):
            (self.folder / folder).mkdir(parents=True)
        self.header, self.page = self.folder / "include/walk.h", self.folder / "docs/reference/walk.md"
        self.header.write_text(HEADER)
        self.page.write_text("Before\n\n<!-- options: WalkOptions -->\n| an old | table |\n\nAfter\n")

    def options(self, *flags, status=0):
        return self.run_program(sys.executable, ROOT / "scripts/options.py", *flags, status=status).stderr

    def test_a_comment_reaches_the_manual_and_the_help(self):
        self.options()
        self.assertEqual(
            self.page.read_text().splitlines()[5:],
            [
                '| `pace` | unset | How fast to go, with a "second" line. Choices: `Slow`, `Fast` |',
                "| `stride` | `0.5` | Counted in `metres` |",
                "",
                "After",
            ],
        )
        self.assertIn(
            '{"Walk", "stride", R"~(Counted in metres)~"},', (self.folder / "src/cli/meanings.inc").read_text()
        )

    def test_a_changed_header_fails_the_check_until_it_is_copied(self):
        self.options()
        self.options("--check")
        self.header.write_text(HEADER.replace("0.5", "0.75"))
        self.assertIn("docs/reference/walk.md differs", self.options("--check", status=1))
        self.assertNotIn("0.75", self.page.read_text())

    def test_a_field_without_a_comment_is_refused(self):
        self.header.write_text(HEADER.replace("  /// Counted in `metres`.\n", ""))
        self.assertIn("WalkOptions::stride has no meaning", self.options(status=1))


if __name__ == "__main__":
    unittest.main()
