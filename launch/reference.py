"""Prints docs/flags.md, from the binaries' own flags."""

import importlib
from collections import defaultdict

from .binary import FlagHelp
from .main import COMMANDS


def reference() -> str:
    """Returns the page as Markdown, with a section for each set of commands that share flags."""
    commands_by_flag: dict[FlagHelp, list[str]] = defaultdict(list)
    for command in COMMANDS:
        for flag in importlib.import_module(f".{command}", __package__).binary.help:
            commands_by_flag[flag].append(f"`{command}`")
    sections: dict[str, list[str]] = defaultdict(list)
    for flag, commands in commands_by_flag.items():
        title = ", ".join(commands) if len(commands) < len(COMMANDS) else "Every command"
        sections[title].append(f"- `{flag.usage}`: {flag.text}")
    lines = ["# Flags", "", "Any command also reads flags from `--flagfile=FILE`, one a line."]
    for title, items in sections.items():
        lines += ["", f"## {title}", "", *items]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    print(reference(), end="")
