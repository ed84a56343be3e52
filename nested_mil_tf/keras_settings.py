"""Keras and TensorFlow as nested-mil needs them, whatever the user's keras.json says."""

import importlib.util
import logging
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

from tf_records.errors import InputError

_LIBRARIES = ("tensorflow", "keras")
# Read once, when Keras is imported. They outrank keras.json, and are never written to it.
_ENVIRONMENT = {"KERAS_BACKEND": "tensorflow", "KERAS_NNX_ENABLED": "false"}
# Each has a getter and a setter in keras.config. An unset policy follows floatx, so it is first.
_SETTINGS = {
    "dtype_policy": "float32",
    "floatx": "float32",
    "image_data_format": "channels_last",
    "epsilon": 1e-7,
    "max_steps_per_epoch": None,
}
_forked_while_running = False


def tensorflow_would_hang() -> bool:
    """Whether this process was forked from one that had started TensorFlow's threads."""
    return _forked_while_running


def _note_fork() -> None:
    """Notes, in a newly forked process, whether the parent had started TensorFlow."""
    global _forked_while_running
    # TensorFlow has no public way to ask whether it has started.
    contexts = sys.modules.get("tensorflow.python.eager.context")
    context = contexts and contexts.context_safe()
    _forked_while_running = bool(context and context._initialized)


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_note_fork)


@contextmanager
def default_keras_settings() -> Iterator[None]:
    """Runs the block with Keras's defaults. Then the caller's settings return.

    It imports nothing itself, since that takes seconds and most commands need no TensorFlow. If the
    block imports it, the defaults hold from then on. Importing TensorFlow imports Keras, so the
    first import of either belongs inside. Only the backend can't be put back: Keras keeps one for
    the life of a process.

    It also turns TensorFlow's out-of-memory error into a MemoryError that says what to do.
    """
    if tensorflow_would_hang():
        raise InputError(
            "TensorFlow can't work in a process that was forked after it started, so start "
            'workers with multiprocessing.get_context("spawn").'
        )
    try:
        with _DEFAULTS.held():
            yield
    except Exception as error:
        if not _is_out_of_memory(error):
            raise
        raise MemoryError(
            "The device ran out of memory. Close other programs that use it, or lower "
            "--batch_size, --image_size or --slots and train into a new --run folder."
        ) from error


class _Defaults:
    """Keeps Keras's defaults in force for as long as any block, in any thread, holds them."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._holders = 0
        self._afterwards = ExitStack()

    @contextmanager
    def held(self) -> Iterator[None]:
        """Runs the block with the defaults. The last block to end puts the caller's back."""
        try:
            with self._lock:
                self._holders += 1
                if self._holders == 1:
                    self._begin()
            yield
        finally:
            with self._lock:
                self._holders -= 1
                if not self._holders:
                    self._afterwards.close()

    def _begin(self) -> None:
        """Sets the defaults now if TensorFlow or Keras is imported, and otherwise when it is."""
        if "tensorflow" not in sys.modules and not importlib.util.find_spec("tensorflow"):
            raise InputError(
                "This needs TensorFlow, which a light install lacks. Install the whole product, "
                "in its source folder: pip install . -c constraints.txt"
            )
        for name, text in _ENVIRONMENT.items():
            self._afterwards.callback(_restore_variable, name, os.environ.get(name))
            os.environ[name] = text
        if any(name in sys.modules for name in _LIBRARIES):
            self._import_and_set()
        else:
            self._afterwards.enter_context(_BeforeFirstImport(self._import_and_set))

    def _import_and_set(self) -> None:
        """Imports Keras and TensorFlow, and sets their defaults."""
        config = _keras_on_tensorflow().config
        for name, value in _SETTINGS.items():
            get_setting = getattr(config, name)
            set_setting = getattr(config, f"set_{name}")
            self._afterwards.callback(set_setting, get_setting())
            set_setting(value)
        # By default a recent GPU rounds float32 to 10 bits in products, which moves stored answers.
        experimental = importlib.import_module("tensorflow").config.experimental
        allow_tf32 = experimental.enable_tensor_float_32_execution
        self._afterwards.callback(allow_tf32, experimental.tensor_float_32_execution_enabled())
        allow_tf32(False)


_DEFAULTS = _Defaults()


class _BeforeFirstImport(MetaPathFinder, Loader):
    """An import hook, which has `import_both` do the first import of TensorFlow or Keras."""

    def __init__(self, import_both: Callable[[], None]) -> None:
        self._import_both = import_both

    def __enter__(self) -> None:
        sys.meta_path.insert(0, self)

    def __exit__(self, *error: object) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in _LIBRARIES else None

    def exec_module(self, module: ModuleType) -> None:
        """Puts the real module in place of the empty one. An import gives what it finds there."""
        self.__exit__()
        del sys.modules[module.__name__]
        self._import_both()


def _is_out_of_memory(error: Exception) -> bool:
    """Whether TensorFlow raised this because a device's memory is full."""
    errors = getattr(sys.modules.get("tensorflow"), "errors", None)
    if errors is None or not isinstance(error, errors.ResourceExhaustedError):
        return False
    return "OOM" in error.message or "memory" in error.message.lower()


def _restore_variable(name: str, text: str | None) -> None:
    """Sets an environment variable back to `text`, or unsets it if it had none."""
    if text is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = text


def _keras_on_tensorflow() -> ModuleType:
    """Imports and returns Keras, and explains why if it can't be had with TensorFlow behind it."""
    if "tensorflow" not in sys.modules:
        _share_the_machine()
    if "keras" not in sys.modules:
        # If Keras's backend is not installed, `import tensorflow` swallows the error, and leaves
        # Keras's submodules imported with that backend chosen. They are dropped, to import afresh.
        for name in [name for name in sys.modules if name.startswith("keras.")]:
            del sys.modules[name]
    try:
        keras = _import_keras_quietly()
    except ValueError as error:
        raise InputError(
            f"Keras could not start ({error}). Correct or delete keras.json, which is in "
            f"{os.environ.get('KERAS_HOME', '~/.keras')}."
        ) from error
    if (backend := keras.config.backend()) != "tensorflow":
        raise InputError(
            f"This program has already imported Keras with its {backend} backend, and nested-mil "
            "needs the tensorflow one. Set KERAS_BACKEND=tensorflow before Keras or TensorFlow is "
            "imported, or run nested-mil in a process of its own."
        )
    return keras


def _share_the_machine() -> None:
    """Keeps TensorFlow from taking all of a GPU's memory, or more cores than a container allows."""
    import joblib

    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    os.environ.setdefault("TF_NUM_INTRAOP_THREADS", str(joblib.cpu_count()))


def _import_keras_quietly() -> ModuleType:
    """Imports and returns Keras, without TensorFlow's start-up messages.

    They are left alone if TF_CPP_MIN_LOG_LEVEL asks for them, or the caller imported TensorFlow.
    """
    if "tensorflow" in sys.modules or os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") == "0":
        return importlib.import_module("keras")
    with silenced_errors():
        keras = importlib.import_module("keras")
    for name in ("tensorflow", "absl"):
        logging.getLogger(name).setLevel(logging.ERROR)
    return keras


@contextmanager
def silenced_errors() -> Iterator[None]:
    """Discards all output to stderr's file descriptor, where TensorFlow's C++ code writes.

    It hides every other thread's errors too, so it is not for anything that answers requests.

    TensorFlow is noisy there as it is imported, and as it converts a graph to LiteRT.
    """
    saved = os.dup(2)
    try:
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
            yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)
