"""Write each C++ block of the manual into a file PAGE/HEADING.inc, for tests/manual/ to compile.

PAGE is "readme", or a path such as "guide/data" for docs/guide/04-data.md, so that pages can be renumbered.

Usage: extract_snippets.py PROJECT_ROOT FOLDER
"""

import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

PARTS = re.compile(r"^#+ (?P<heading>.*)$|^```(?P<language>\w*)\n(?P<code>(?s:.*?))^```$", re.MULTILINE)


def snippets(page: Path, name: str) -> Iterator[tuple[str, str]]:
    """Each block's file name and content. The second block under a heading is HEADING-2.inc."""
    text = page.read_text(encoding="utf-8")
    heading = ""
    seen: Counter[str] = Counter()
    for part in PARTS.finditer(text):
        if part["heading"]:
            heading = "-".join(re.findall(r"[a-z]\w*", part["heading"].lower()))
        elif part["language"] == "cpp":
            seen[heading] += 1
            suffix = f"-{seen[heading]}" if seen[heading] > 1 else ""
            yield f"{name}/{heading}{suffix}.inc", part["code"]


def main(root: Path, folder: Path) -> str | None:
    found = dict(snippets(root / "README.md", "readme"))
    for page in root.glob("docs/**/*.md"):
        path = page.relative_to(root / "docs").with_suffix("").as_posix()
        found.update(snippets(page, re.sub(r"/\d+-", "/", path)))
    for stale in folder.glob("**/*.inc"):
        if found.get(stale.relative_to(folder).as_posix()) != stale.read_text(encoding="utf-8"):
            stale.unlink()
    for name, code in found.items():
        if not (folder / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(code, encoding="utf-8")
    users = "".join(source.read_text(encoding="utf-8") for source in root.glob("tests/manual/*.cpp"))
    unused = [name for name in found if f'#include "{name}"' not in users]
    return "\n".join(f"Nothing compiles {name}. Include it in tests/manual/." for name in unused) or None


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), Path(sys.argv[2])))
