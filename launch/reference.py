"""Prints docs/flags.md, from the binaries' own flags."""

import importlib
from collections import defaultdict

from .main import COMMANDS


def reference() -> str:
    """A flag that several commands share is listed once."""
    users: dict[tuple[str, str], list[str]] = defaultdict(list)
    for command in COMMANDS:
        for flag in importlib.import_module(f".{command}", __package__).binary.described:
            users[flag].append(f"`{command}`")
    sections: dict[str, list[str]] = defaultdict(list)
    for (usage, words), commands in users.items():
        title = ", ".join(commands) if len(commands) < len(COMMANDS) else "Every command"
        sections[title].append(f"- `{usage}`: {words}")
    lines = ["# Flags", "", "Any command also reads flags from `--flagfile=FILE`, one a line."]
    for title, items in sections.items():
        lines += ["", f"## {title}", "", *items]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    print(reference(), end="")
