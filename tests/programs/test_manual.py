import re
import unittest

from support import BIN, ROOT, InScratchFolder

GUIDE = sorted(ROOT.glob("docs/guide/*.md"))
REFERENCE = sorted(ROOT.glob("docs/reference/*.md"))


def prose_of(page):
    return re.sub(r"^```.*?^```$", "", page.read_text(encoding="utf-8"), flags=re.MULTILINE | re.DOTALL)


def links_of(page):
    """The file and the anchor of each link within the checkout."""
    found = re.findall(r"[^[]\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose_of(page))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in found]


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


class Links(unittest.TestCase):
    def test_each_leads_to_a_file_and_a_heading(self):
        for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/**/*.md")]:
            for file, anchor in links_of(page):
                with self.subTest(page=page, file=file):
                    self.assertTrue(file.exists())
                    if anchor:
                        self.assertIn(anchor, anchors_of(file))

    def test_the_index_has_each_page(self):
        listed = {file for file, _ in links_of(ROOT / "docs/README.md")}
        self.assertEqual(listed, {*GUIDE, *REFERENCE, ROOT / "docs/architecture.md"})

    def test_each_page_of_the_guide_leads_to_the_next(self):
        self.assertEqual([links_of(page)[-1][0] for page in GUIDE], [*GUIDE[1:], ROOT / "docs/README.md"])


class Manual(InScratchFolder):
    def test_the_readmes_program_fits_its_line(self):
        said = self.run_program(BIN / "manual_readme").stdout
        self.assertLess(float(re.findall(r"train_loss\W+(\S+)", said)[-1]), 0.01)

    def test_the_tutorials_program_learns_and_resumes(self):
        first = self.run_program(BIN / "manual_tutorial").stdout
        self.assertRegex(first, r"test_error\W+0\.0")
        again = self.run_program(BIN / "manual_tutorial").stdout
        self.assertNotIn("Epoch 0", again)
        self.assertEqual(again.splitlines()[-1], first.splitlines()[-1])


if __name__ == "__main__":
    unittest.main()
