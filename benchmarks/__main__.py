"""Runs each benchmark beside its peer, and prints a Markdown table. Needs Linux and idle cores."""

import argparse
import importlib
import importlib.util
import json
import os
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

from benchmarks.benchmark import HEADER, Conditions, Row


class _Needs(NamedTuple):
    """What a benchmark can't run without."""

    path_flags: tuple[str, ...] = ()
    packages: tuple[str, ...] = ()


# Each is a module of this package, with a function `run(conditions) -> list[Row]`.
_BENCHMARKS = {
    "end_to_end": _Needs(("shapes",), ("torch",)),
    "end_to_end_siglip": _Needs(("listings",), ("torch",)),
    "week": _Needs(("listings", "earlier")),
    "demo": _Needs(),
    "fine_tuning": _Needs(("shapes",), ("torch",)),
    "miml_step": _Needs(packages=("torch",)),
    "elephant": _Needs(("elephant",), ("torchmil",)),
    "predicting": _Needs(("shapes",), ("torch",)),
    "lite": _Needs(("shapes",), ("torch", "ai_edge_litert")),
    "server": _Needs(("shapes",), ("httpx",)),
    "memory": _Needs(packages=("httpx",)),
    "review_queue": _Needs(packages=("httpx",)),
    "large_photos": _Needs(),
    "fetching": _Needs(packages=("aiohttp",)),
    "scale": _Needs(),
    "matmul_share": _Needs(("shapes",)),
}


def main() -> None:
    """Prints each benchmark's rows as soon as it ends, and keeps them all in --out."""
    arguments = _parse_arguments()
    # It imports TensorFlow, for which --help should not wait.
    from nested_mil_tf.train_loop.machine import best_precision

    precision = best_precision()
    cores = len(os.sched_getaffinity(0))
    heading = f"{cores} cores, {precision} unless a row says otherwise."
    if arguments.smoke:
        heading += " Smoke sizes: these figures mean nothing."
    print(f"{heading}\n\n{HEADER}")
    stored_rows = []
    for name in arguments.names:
        with tempfile.TemporaryDirectory(prefix="nested-mil-benchmark-") as scratch:
            os.environ["NESTED_MIL_CACHE"] = os.path.join(scratch, "cache")
            conditions = Conditions(
                shapes=arguments.shapes,
                listings=arguments.listings,
                elephant=arguments.elephant,
                earlier=arguments.earlier,
                scratch=Path(scratch),
                precision=precision,
                smoke=arguments.smoke,
            )
            rows: list[Row] = importlib.import_module(f"benchmarks.{name}").run(conditions)
        for row in rows:
            print(row.markdown(), flush=True)
            stored_rows.append({"name": name, **asdict(row), "ratio": row.ratio, "met": row.met})
        if arguments.out:
            machine = {"cores": cores, "precision": precision, "smoke": arguments.smoke}
            arguments.out.write_text(json.dumps({**machine, "rows": stored_rows}, indent=2))


def _parse_arguments() -> argparse.Namespace:
    """Returns the command line's values, and exits if a chosen benchmark could not run."""
    known = ", ".join(_BENCHMARKS)
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {known}")
    parser.add_argument("--shapes", type=Path, help="a manifest with splits and missing photos")
    parser.add_argument("--listings", type=Path, help="a manifest with cases.csv beside it")
    parser.add_argument("--earlier", type=Path, help="a checkout of the previous release")
    parser.add_argument("--elephant", type=Path, help="a file of the Elephant feature bags")
    parser.add_argument("--out", type=Path, help="a JSON file for the figures")
    parser.add_argument("--smoke", action="store_true", help="tiny sizes, to check that all runs")
    arguments = parser.parse_intermixed_args()
    arguments.names = arguments.names or list(_BENCHMARKS)
    for name in arguments.names:
        if name not in _BENCHMARKS:
            parser.error(f"{name!r} is not a benchmark. Use any of: {known}.")
        needs = _BENCHMARKS[name]
        for flag in needs.path_flags:
            path = getattr(arguments, flag)
            if not path or not path.exists():
                parser.error(f"{name} needs --{flag}=PATH, and was given {path or 'none'}.")
        for package in needs.packages:
            if not importlib.util.find_spec(package):
                parser.error(f"{name} needs {package}. Install it: pip install '.[benchmarks]'")
    if arguments.out and not arguments.out.parent.is_dir():
        parser.error(f"--out={arguments.out} is in a folder that does not exist. Make it first.")
    return arguments


if __name__ == "__main__":
    main()
