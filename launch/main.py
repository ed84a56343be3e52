"""`nested-mil COMMAND`: hands over to that command's binary."""

import importlib
import importlib.metadata
import sys
from collections.abc import Sequence
from types import ModuleType

COMMANDS = (
    "demo",
    "records",
    "inspect",
    "train",
    "evaluate",
    "audit",
    "predict",
    "embed",
    "export",
    "serve",
    "review",
    "history",
    "compare",
    "forget",
    "render",
    "experiment",
    "check_devices",
)


def _command_module(command: str) -> ModuleType:
    return importlib.import_module(f".{command}", __package__)


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs the command that the first argument names, or lists them, or prints the version."""
    if arguments is None:
        arguments = sys.argv[1:]
    command, *flags = arguments or ["--help"]
    if command in ("--help", "-h"):
        usage = "Usage: nested-mil COMMAND [--flag=value ...]; add --help for a command's flags."
        listed = "".join(f"  {name:<15}{_command_module(name).__doc__}\n" for name in COMMANDS)
        sys.stdout.write(f"{usage}\n\n{listed}")
    elif command == "--version":
        print("nested-mil", importlib.metadata.version("nested-mil"))
    elif command in COMMANDS:
        module = _command_module(command)
        module.binary.run(module.main, flags)
    else:
        sys.exit(f"nested-mil: {command!r} is not a command. Use one of: {', '.join(COMMANDS)}.")


if __name__ == "__main__":
    main()
