"""What every binary shares: flags in, one library call, and mistakes told without a traceback."""

import gc
import logging
import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import fields
from typing import Any, TypeVar, get_args, get_origin

from absl import flags

from nested_mil_tf import InputError
from nested_mil_tf.config import Precision
from nested_mil_tf.options import AIMS, TrainOptions
from nested_mil_tf.settings import choices

Options = TypeVar("Options")
_USAGE_ERROR, _INTERRUPTED = 2, 130
_FLAGFILE = ("--flagfile", "-flagfile")
# At Python's own rate, collecting garbage takes a tenth of importing TensorFlow and of tracing.
_OBJECTS_BETWEEN_COLLECTIONS = 50_000


class Binary:
    """Has its own flag values, so that commands can share a process and a flag's name."""

    def __init__(self, name: str, description: str | None) -> None:
        self._name, self._description = name, description
        self.flags = flags.FlagValues()
        self.flags.set_gnu_getopt()
        self._required: list[str] = []
        self.described: list[tuple[str, str]] = []
        """How each flag is written, and what it does."""
        self._given: dict[str, object] = {}
        self.define("verbose", bool, False, "Show TensorFlow's own messages, and tracebacks.")

    def require(self, name: str, help_text: str, annotation: Any = str) -> None:
        self._required.append(name)
        self.define(name, annotation, None, f"{help_text} Required.")

    def define(self, name: str, annotation: Any, default: Any, help_text: str) -> None:
        kinds = (annotation, *get_args(annotation))
        define: Callable[..., object] = flags.DEFINE_string
        for kind, definer in (
            (bool, flags.DEFINE_bool),
            (int, flags.DEFINE_integer),
            (float, flags.DEFINE_float),
            (str, flags.DEFINE_string),
        ):
            define = definer if kind in kinds else define
        if any(get_origin(kind) in (tuple, Sequence) for kind in kinds):
            define, default = flags.DEFINE_list, default and list(default)
        define(name, default if default != () else [], help_text, flag_values=self.flags)
        self._refuse_repeats(self.flags[name])
        value = "" if bool in kinds else "=" + ("|".join(choices(annotation)) or "VALUE")
        shown = f" (default: {default})" if default else ""
        self.described.append((f"--{name}{value}{shown}", help_text))

    def _refuse_repeats(self, flag: Any) -> None:
        """absl keeps the last value without a word, or else refuses even the same one twice."""
        parse = flag.parse

        def parse_once(argument: str) -> None:
            parse(argument)
            first = self._given.setdefault(flag.name, flag.value)
            if str(first) != str(flag.value):
                raise flags.Error(
                    f"--{flag.name} is given twice, as {first!r} and as {flag.value!r}, and takes "
                    "one value. Give it once"
                    + ", with commas between its items"
                    * isinstance(first, list)
                )

        flag.parse = parse_once

    def define_all(self, options: Any) -> None:
        """A flag for each field of a dataclass."""
        for option in fields(options):
            self.define(option.name, option.type, option.default, option.metadata["help"])

    def define_model_flags(self, precisions: Any = Precision, more: str = "") -> None:
        """Those that change how a run's model answers."""
        for option in (own for own in fields(TrainOptions) if own.name in AIMS):
            self.define(option.name, option.type, None, option.metadata["help"])
        faster = "bfloat16 is faster where the processor has it, and moves answers a little."
        self.define("precision", precisions, "float32", f"Of the backbone. {faster}{more}")

    def model_flags(self) -> dict[str, Any]:
        return {name: self.flags[name].value for name in (*AIMS, "precision")}

    def collect(self, options: Callable[..., Options]) -> Options:
        values = {}
        for option in fields(options):  # type: ignore[arg-type]
            value = self.flags[option.name].value
            if isinstance(value, list):
                numeric = Sequence[int] in get_args(option.type)
                value = _whole_numbers(option.name, value) if numeric else tuple(value)
            values[option.name] = value
        return options(**values)

    def run(self, call: Callable[[], object], arguments: Sequence[str] | None = None) -> None:
        arguments = sys.argv[1:] if arguments is None else arguments
        if {"--help", "-h"} & set(arguments):
            title = f"nested-mil {self._name}: {self._description}\n"
            flagfile = "  --flagfile=FILE\n      More flags, one a line; the command line wins.\n"
            # One write, so that `| head` cannot close the pipe halfway.
            listed = [
                f"  {use}\n{flags.text_wrap(own, 96, ' ' * 6)}" for use, own in self.described
            ]
            sys.stdout.write("\n".join([title, *listed[1:], listed[0], flagfile]))
            return
        try:
            self._parse(arguments)
            _start_logging(self.flags.verbose)
            gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
            call()
        except (InputError, OSError, MemoryError) as error:
            if self.flags.is_parsed() and self.flags.verbose:
                raise
            print(f"nested-mil {self._name}: {str(error) or 'Out of memory.'}", file=sys.stderr)
            sys.exit(_USAGE_ERROR)
        except KeyboardInterrupt:
            print("\nStopped. The same command goes on from what was saved.", file=sys.stderr)
            sys.exit(_INTERRUPTED)

    def _parse(self, arguments: Sequence[str]) -> None:
        see_help = f"See `nested-mil {self._name} --help`."
        self.flags.unparse_flags()
        for group in _flagfiles_and_others(arguments):
            self._given.clear()
            try:
                _, *left_over = self.flags([self._name, *group])
            except (flags.Error, ValueError) as error:
                raise InputError(f"{str(error).rstrip('.')}. {see_help}") from error
            if left_over:
                raise InputError(f"{left_over[0]!r} is not a flag; write --name=value. {see_help}")
        if missing := [name for name in self._required if not self.flags[name].value]:
            raise InputError(f"--{missing[0]} is needed. {see_help}")
        for name in self.flags:
            # The shell does not expand a tilde that follows an equals sign.
            if isinstance(text := self.flags[name].value, str):
                self.flags[name].value = os.path.expanduser(text)


def _flagfiles_and_others(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    flagfiles, others = list[str](), list[str]()
    for before, argument in zip(["", *arguments], arguments, strict=False):
        names_file = before in _FLAGFILE or argument.partition("=")[0] in _FLAGFILE
        (flagfiles if names_file else others).append(argument)
    return flagfiles, others


def _whole_numbers(flag: str, words: Sequence[str]) -> tuple[int, ...]:
    if not all(word.isdecimal() for word in words):
        raise InputError(
            f"--{flag}={','.join(words)} is not whole numbers. Write, say, 3 or 2,3,3."
        )
    return tuple(map(int, words))


class _Plain(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return "Warning: " * (record.levelno >= logging.WARNING) + record.getMessage()


def _start_logging(verbose: bool) -> None:
    """Progress goes to stdout, and warnings to stderr."""
    progress, warnings = logging.StreamHandler(sys.stdout), logging.StreamHandler(sys.stderr)
    progress.addFilter(lambda record: record.levelno < logging.WARNING)
    warnings.setLevel(logging.WARNING)
    warnings.setFormatter(_Plain())
    for own in map(logging.getLogger, ("nested_mil_tf", "tf_records")):
        own.handlers, own.propagate = [progress, warnings], False
        own.setLevel(logging.INFO)
    if verbose:
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "0")
    else:
        os.environ.setdefault("HF_HUB_VERBOSITY", "error")
