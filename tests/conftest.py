import gc
import logging
import os
import shutil
import tarfile
import tempfile
from pathlib import Path

import pytest

from tests.hosts import Host

# Set before TensorFlow is imported: it would otherwise look for a cloud metadata server.
os.environ["NO_GCE_CHECK"] = "true"
# Nor may the libraries for buckets, and no proxy may get what is meant for a test's own server.
os.environ |= {"AWS_EC2_METADATA_DISABLED": "true", "GCSFS_NO_TELEMETRY": "true"}
os.environ["no_proxy"] = ",".join(filter(None, ["127.0.0.1", os.environ.get("no_proxy")]))
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# Each worker has one core, and on tiny tensors more threads only wait for one another.
for threads in ("TF_NUM_INTRAOP_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ.setdefault(threads, "1")
gc.set_threshold(50_000)  # As the command line does.


def unpack_stored_examples():
    stored = Path(__file__).with_name("stored")
    for archive in stored.glob("*.tar.xz"):
        folder = stored / archive.name.removesuffix(".tar.xz")
        if (folder / "README.md").exists():
            continue
        with tempfile.TemporaryDirectory(dir=stored) as scratch, tarfile.open(archive) as packed:
            packed.extractall(scratch, filter="data")
            shutil.rmtree(folder, ignore_errors=True)
            Path(scratch, folder.name).rename(folder)


# On import, since other conftest files list the examples before any hook has run.
unpack_stored_examples()


@pytest.fixture(scope="session", autouse=True)
def separate_feature_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NESTED_MIL_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def host():
    """Gives a web server on this machine, with no files yet."""
    with Host() as started:
        yield started


@pytest.fixture(autouse=True)
def untouched_loggers():
    """A binary that runs in this process takes the loggers over, and `benchmarks` silences them."""
    for logger in map(logging.getLogger, ("nested_mil_tf", "tf_records")):
        logger.handlers, logger.propagate = [], True
        logger.setLevel(logging.NOTSET)
