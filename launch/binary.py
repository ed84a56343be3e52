"""What every binary shares: flags in, one library call, and mistakes told without a traceback."""

import gc
import logging
import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import fields
from typing import Any, NamedTuple, TypeVar, get_args, get_origin

from absl import flags

from nested_mil_tf import InputError
from nested_mil_tf.calibration.policy.review_policy import POLICY_FLAGS
from nested_mil_tf.config import BackbonePrecision
from nested_mil_tf.options import TrainOptions
from nested_mil_tf.settings import choices

Options = TypeVar("Options")

_EXIT_ON_MISTAKE = 2
_EXIT_ON_INTERRUPT = 130
_FLAGFILE = ("--flagfile", "-flagfile")
_HELP_WIDTH = 96
_HELP_INDENT = " " * 6
# At Python's default rate, collecting garbage takes a tenth of importing TensorFlow and of tracing.
_OBJECTS_BETWEEN_COLLECTIONS = 50_000


class FlagHelp(NamedTuple):
    """A flag's entry in `--help` and in docs/flags.md."""

    name: str
    usage: str
    """How it is written, with its choices and its default."""
    text: str


class Binary:
    """One command's flags, and the running of it.

    Each has flag values of its own, so that commands can share a process and a flag's name.
    """

    def __init__(self, name: str, description: str | None) -> None:
        self._name = name
        self._description = description
        self.flags = flags.FlagValues()
        self.flags.set_gnu_getopt()
        self.help: list[FlagHelp] = []
        self._required: list[str] = []
        # Each flag's first value in the arguments being parsed, for `_refuse_repeats`.
        self._parsed_values: dict[str, object] = {}
        self.define("verbose", bool, False, "Show TensorFlow's own messages, and tracebacks.")

    def define(self, name: str, annotation: Any, default: Any, help_text: str) -> None:
        """Adds a flag, whose kind and choices follow from the type `annotation`."""
        if isinstance(default, tuple):
            default = list(default)
        _absl_definer(annotation)(name, default, help_text, flag_values=self.flags)
        self._refuse_repeats(self.flags[name])

        usage = f"--{name}"
        if bool not in _alternatives(annotation):
            usage += "=" + ("|".join(choices(annotation)) or "VALUE")
        if default:
            usage += f" (default: {default})"
        self.help.append(FlagHelp(name, usage, help_text))

    def require(self, name: str, help_text: str, annotation: Any = str) -> None:
        """Adds a flag that must be given."""
        self._required.append(name)
        self.define(name, annotation, None, f"{help_text} Required.")

    def define_all(self, options: Any) -> None:
        """Adds a flag for each field of the dataclass `options`."""
        for option in fields(options):
            self.define(option.name, option.type, option.default, option.metadata["help"])

    def collect(self, options: Callable[..., Options]) -> Options:
        """Returns an instance of a dataclass that `define_all` took, with the flags' values."""
        values = {}
        for option in fields(options):  # type: ignore[arg-type]
            value = self.flags[option.name].value
            if isinstance(value, list) and Sequence[int] in get_args(option.type):
                value = _whole_numbers(option.name, value)
            elif isinstance(value, list):
                value = tuple(value)
            values[option.name] = value
        return options(**values)

    def define_model_flags(self, precision_note: str = "") -> None:
        """Adds the flags that change how a run's model answers: its review policy and precision.

        `precision_note` is added to the help of --precision.
        """
        for option in fields(TrainOptions):
            if option.name in POLICY_FLAGS:
                self.define(option.name, option.type, None, option.metadata["help"])
        help_text = (
            "Of the backbone. int8 is fastest on a CPU, and bfloat16 on a recent GPU. Both move "
            f"answers a little.{precision_note}"
        )
        self.define("precision", BackbonePrecision, "float32", help_text)

    def model_flags(self) -> dict[str, Any]:
        """Returns the values of the flags that `define_model_flags` added, by keyword."""
        return {name: self.flags[name].value for name in (*POLICY_FLAGS, "precision")}

    def run(self, command: Callable[[], object], arguments: Sequence[str] | None = None) -> None:
        """Parses the arguments and calls `command`. A user's mistake exits with one message."""
        if arguments is None:
            arguments = sys.argv[1:]
        if "--help" in arguments or "-h" in arguments:
            # One write, so that `| head` cannot close the pipe halfway.
            sys.stdout.write(self._help_page())
            return
        try:
            self._parse(arguments)
            _start_logging(self.flags.verbose)
            gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
            command()
        except (InputError, OSError, MemoryError) as error:
            if self.flags.is_parsed() and self.flags.verbose:
                raise
            print(f"nested-mil {self._name}: {str(error) or 'Out of memory.'}", file=sys.stderr)
            sys.exit(_EXIT_ON_MISTAKE)
        except KeyboardInterrupt:
            print("\nStopped. The same command goes on from what was saved.", file=sys.stderr)
            sys.exit(_EXIT_ON_INTERRUPT)

    def _help_page(self) -> str:
        """Returns the text of `--help`, with the flags that every command has last."""
        verbose, *particular = self.help
        flagfile = FlagHelp(
            "flagfile", "--flagfile=FILE", "More flags, one a line; the command line wins."
        )
        lines = [f"nested-mil {self._name}: {self._description}", ""]
        for flag in (*particular, verbose, flagfile):
            lines.append(f"  {flag.usage}")
            lines.append(flags.text_wrap(flag.text, _HELP_WIDTH, _HELP_INDENT))
        return "\n".join(lines) + "\n"

    def _refuse_repeats(self, flag: Any) -> None:
        """Makes `flag` refuse a second, different value.

        absl would keep the last value without a word, or else refuse even the same one twice.
        """
        parse = flag.parse

        def parse_once(argument: str) -> None:
            parse(argument)
            first = self._parsed_values.setdefault(flag.name, flag.value)
            if str(first) == str(flag.value):
                return
            remedy = "Give it once"
            if isinstance(first, list):
                remedy += ", with commas between its items"
            raise flags.Error(
                f"--{flag.name} is given twice, as {first!r} and as {flag.value!r}, and takes "
                f"one value. {remedy}"
            )

        flag.parse = parse_once

    def _parse(self, arguments: Sequence[str]) -> None:
        """Sets the flags from any flag files and then from the command line, so the latter wins."""
        see_help = f"See `nested-mil {self._name} --help`."
        self.flags.unparse_flags()
        for group in _flagfiles_and_others(arguments):
            # A flag may be in both a file and the command line. Only a repeat within one is
            # refused.
            self._parsed_values.clear()
            try:
                _, *left_over = self.flags([self._name, *group])
            except (flags.Error, ValueError) as error:
                raise InputError(f"{str(error).rstrip('.')}. {see_help}") from error
            if left_over:
                raise InputError(f"{left_over[0]!r} is not a flag; write --name=value. {see_help}")
        for name in self._required:
            if not self.flags[name].value:
                raise InputError(f"--{name} is needed. {see_help}")
        for name in self.flags:
            # The shell does not expand a tilde that follows an equals sign.
            value = self.flags[name].value
            if isinstance(value, str):
                self.flags[name].value = os.path.expanduser(value)


def _alternatives(annotation: Any) -> tuple[Any, ...]:
    """Returns the annotation itself and, for a union such as `int | None`, its members."""
    return (annotation, *get_args(annotation))


def _absl_definer(annotation: Any) -> Callable[..., object]:
    """Returns absl's function for a flag of this type. Of a union, the widest type counts."""
    types = _alternatives(annotation)
    if any(get_origin(member) in (tuple, Sequence) for member in types):
        return flags.DEFINE_list
    definers: dict[type, Callable[..., object]] = {
        str: flags.DEFINE_string,
        float: flags.DEFINE_float,
        int: flags.DEFINE_integer,
        bool: flags.DEFINE_bool,
    }
    for python_type, definer in definers.items():
        if python_type in types:
            return definer
    return flags.DEFINE_string


def _flagfiles_and_others(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """Returns the arguments that name flag files, in either of absl's forms, and the others."""
    flagfiles: list[str] = []
    others: list[str] = []
    previous = ""
    for argument in arguments:
        if previous in _FLAGFILE or argument.partition("=")[0] in _FLAGFILE:
            flagfiles.append(argument)
        else:
            others.append(argument)
        previous = argument
    return flagfiles, others


def _whole_numbers(flag: str, words: Sequence[str]) -> tuple[int, ...]:
    """Returns the items of a list flag as integers, and refuses any other item."""
    if not all(word.isdecimal() for word in words):
        raise InputError(
            f"--{flag}={','.join(words)} is not whole numbers. Write, say, 3 or 2,3,3."
        )
    return tuple(map(int, words))


class _WarningFormatter(logging.Formatter):
    """Writes a warning's message after "Warning:", and nothing else."""

    def format(self, record: logging.LogRecord) -> str:
        return f"Warning: {record.getMessage()}"


def _start_logging(verbose: bool) -> None:
    """Sends the libraries' progress to stdout, and their warnings to stderr."""
    progress = logging.StreamHandler(sys.stdout)
    progress.addFilter(lambda record: record.levelno < logging.WARNING)
    warnings = logging.StreamHandler(sys.stderr)
    warnings.setLevel(logging.WARNING)
    warnings.setFormatter(_WarningFormatter())
    for package in ("nested_mil_tf", "tf_records"):
        logger = logging.getLogger(package)
        logger.handlers = [progress, warnings]
        logger.propagate = False
        logger.setLevel(logging.INFO)
    if verbose:
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "0")
    else:
        os.environ.setdefault("HF_HUB_VERBOSITY", "error")
