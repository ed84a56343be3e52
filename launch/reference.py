"""Prints docs/flags.md, from the binaries' own flags."""

import importlib
from collections import defaultdict

from .binary import FlagHelp
from .main import COMMANDS

_FLAGS_BY_PAPER = {
    "The nested network": (
        "slots",
        "fill",
        "whole_rounds",
        "towers",
        "pooling",
        "pool_over",
        "head_width",
        "protocol",
    ),
    "MIML-FCN+": (
        "privileged_method",
        "slack_lambda",
        "slack_output",
        "layer_pairs",
        "filters",
        "loss",
        "neighbours",
        "regions",
        "roi_bins",
        "ap",
    ),
}
_PAPERS_COMMANDS = ("render", "experiment")
_INTRODUCTION = """# Flags

Any command also reads flags from `--flagfile=FILE`, one a line. The everyday flags come first. \
You need [the papers' flags](#the-papers-flags) only to study the [methods](methods.md)."""


def reference() -> str:
    """Returns the page as Markdown, with a section for each set of commands that share flags."""
    commands_by_flag: dict[FlagHelp, list[str]] = defaultdict(list)
    for command in COMMANDS:
        for flag in importlib.import_module(f".{command}", __package__).binary.help:
            commands_by_flag[flag].append(command)
    paper_by_flag = {name: paper for paper, names in _FLAGS_BY_PAPER.items() for name in names}

    everyday: dict[str, list[FlagHelp]] = defaultdict(list)
    of_papers: dict[str, list[FlagHelp]] = defaultdict(list)
    for flag, commands in commands_by_flag.items():
        title = ", ".join(f"`{command}`" for command in commands)
        if len(commands) == len(COMMANDS):
            title = "Every command"
        if flag.name in paper_by_flag:
            of_papers[f"{paper_by_flag[flag.name]}: {title}"].append(flag)
        elif set(commands) <= set(_PAPERS_COMMANDS):
            of_papers[title].append(flag)
        else:
            everyday[title].append(flag)
    parts = [_INTRODUCTION, "## Everyday flags", *_sections(everyday)]
    parts += ["## The papers' flags", *_sections(of_papers)]
    return "\n\n".join(parts) + "\n"


def _sections(flags_by_title: dict[str, list[FlagHelp]]) -> list[str]:
    """Returns each title as a heading, with its flags in a list."""
    sections = []
    for title, flags in flags_by_title.items():
        items = "\n".join(f"- `{flag.usage}`: {flag.text}" for flag in flags)
        sections.append(f"### {title}\n\n{items}")
    return sections


if __name__ == "__main__":
    print(reference(), end="")
