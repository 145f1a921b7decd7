"""Copy the meanings of options from their headers into `--help` and the manual.

An option's meaning is the `///` comment above its field, in a struct whose name ends in "Options". This writes them all
to src/cli/meanings.inc, and as a table below each line `<!-- options: NameOptions -->` in docs/.

Usage: options.py [--check] [PROJECT_ROOT]
With --check, nothing is written, and a file that is out of date is an error.
"""

import argparse
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

STRUCT = re.compile(r"^struct (\w+Options) \{\n(.*?)^\};", re.MULTILINE | re.DOTALL)
FIELD = re.compile(r"((?:  ///.*\n)*)  (\S.*?) (\w+)(?: = (.*)|(\{.*\}));\n")
ENUM = re.compile(r"^enum class (\w+) \{(.*?)\};", re.MULTILINE | re.DOTALL)
TABLE = re.compile(r"^<!-- options: (\w+) -->\n(?:\|.*\n)*", re.MULTILINE)
CONTAINERS = ("std::filesystem::path", "std::map", "std::string", "std::vector")
SELF_EXPLAINING = {"LambdaCallbackOptions"}


@dataclass
class Option:
    name: str
    default: str
    meaning: str
    choices: list[str]


def options_in(struct: str, body: str, enums: dict[str, list[str]]) -> Iterator[Option]:
    if rest := FIELD.sub("", body).strip():
        sys.exit(f"{struct}: can't read {rest!r}. Declare one field a line, with its default.")
    for comment, kind, name, assigned, braced in FIELD.findall(body):
        if not comment:
            sys.exit(f"{struct}::{name} has no meaning. Write one above it, after ///.")
        default = f"`{assigned or braced}`"
        if braced == "{}":
            default = "empty" if kind.startswith(CONTAINERS) else "unset"
        meaning = " ".join(line.removeprefix("  /// ") for line in comment.splitlines())
        yield Option(name, default, meaning, enums.get(kind.removeprefix("std::optional<").removesuffix(">"), []))


def structs_in(root: Path) -> dict[str, list[Option]]:
    code = "".join(header.read_text(encoding="utf-8") for header in sorted(root.glob("include/**/*.h")))
    enums = {name: re.findall(r"\w+", re.sub(r"//.*", "", body)) for name, body in ENUM.findall(code)}
    return {
        struct: list(options_in(struct, body, enums))
        for struct, body in STRUCT.findall(code)
        if struct not in SELF_EXPLAINING
    }


def row_of(option: Option) -> str:
    choices = f" Choices: {', '.join(f'`{one}`' for one in option.choices)}" if option.choices else ""
    return f"| `{option.name}` | {option.default} | {(option.meaning + choices).removesuffix('.')} |\n"


def help_entries(structs: dict[str, list[Option]]) -> str:
    lines = ["// Written by scripts/options.py. Change the comments in the headers, and run `make format`.\n"]
    for struct, options in structs.items():
        for option in options:
            plain = option.meaning.replace("std::nullopt", "null").replace("`", "").removesuffix(".")
            lines.append(f'{{"{struct.removesuffix("Options")}", "{option.name}", R"~({plain})~"}},\n')
    return "".join(lines)


def with_tables(page: str, structs: dict[str, list[Option]]) -> str:
    def table(marker: re.Match[str]) -> str:
        if marker[1] not in structs:
            sys.exit(f"docs: no header has the struct {marker[1]}. Correct the marker.")
        rows = "".join(map(row_of, structs[marker[1]]))
        return f"<!-- options: {marker[1]} -->\n| Option | Default | Meaning |\n|---|---|---|\n{rows}"

    return TABLE.sub(table, page)


def main(root: Path, check: bool) -> None:
    structs = structs_in(root)
    wanted = {
        page: with_tables(page.read_text(encoding="utf-8"), structs) for page in sorted(root.glob("docs/**/*.md"))
    }
    wanted[root / "src/cli/meanings.inc"] = help_entries(structs)
    stale = [file for file, text in wanted.items() if not file.exists() or file.read_text(encoding="utf-8") != text]
    if check and stale:
        sys.exit("\n".join(f"{file.relative_to(root)} differs from the headers. Run `make format`." for file in stale))
    for file in stale:
        file.write_text(wanted[file], encoding="utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--check", action="store_true")
    parser.add_argument("root", type=Path, nargs="?", default=Path())
    arguments = parser.parse_args()
    main(arguments.root, arguments.check)
