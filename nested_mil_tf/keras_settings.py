"""Keras and TensorFlow as nested-mil needs them, whatever the user's keras.json says."""

import importlib.util
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import ModuleType

from tf_records.errors import InputError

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
    """Imports Keras, and runs the block with its defaults. Then the caller's settings return.

    Importing TensorFlow imports Keras, so the first import of either belongs inside. Only the
    backend can't be put back: Keras keeps one for the life of a process.
    """
    if tensorflow_would_hang():
        raise InputError(
            "TensorFlow can't work in a process that was forked after it started, so start "
            'workers with multiprocessing.get_context("spawn").'
        )
    with ExitStack() as afterwards:
        for name, text in _ENVIRONMENT.items():
            afterwards.callback(_restore_variable, name, os.environ.get(name))
            os.environ[name] = text
        config = _keras_on_tensorflow().config
        for name, value in _SETTINGS.items():
            get_setting = getattr(config, name)
            set_setting = getattr(config, f"set_{name}")
            afterwards.callback(set_setting, get_setting())
            set_setting(value)
        afterwards.enter_context(_exact_float32_and_memory_advice())
        yield


@contextmanager
def _exact_float32_and_memory_advice() -> Iterator[None]:
    """Runs the block with TF32 off, so that a GPU multiplies as precisely as a CPU.

    It also turns TensorFlow's out-of-memory error into a MemoryError that says what to do.
    """
    import tensorflow as tf

    # By default a recent GPU rounds float32 to 10 bits in products, which moves stored answers.
    had_tf32 = tf.config.experimental.tensor_float_32_execution_enabled()
    tf.config.experimental.enable_tensor_float_32_execution(False)
    try:
        yield
    except tf.errors.ResourceExhaustedError as error:
        if "OOM" not in error.message and "memory" not in error.message.lower():
            raise
        raise MemoryError(
            "The device ran out of memory. Close other programs that use it, or lower "
            "--batch_size, --image_size or --slots and train into a new --run folder."
        ) from error
    finally:
        tf.config.experimental.enable_tensor_float_32_execution(had_tf32)


def _restore_variable(name: str, text: str | None) -> None:
    """Sets an environment variable back to `text`, or unsets it if it had none."""
    if text is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = text


def _keras_on_tensorflow() -> ModuleType:
    """Imports and returns Keras, and explains why if it can't be had with TensorFlow behind it."""
    if "tensorflow" not in sys.modules:
        if not importlib.util.find_spec("tensorflow"):
            raise InputError(
                "This needs TensorFlow, which a light install lacks. Install the whole product, "
                "in its source folder: pip install . -c constraints.txt"
            )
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
