"""Runs each benchmark beside its peer, and prints a Markdown table. Needs Linux and idle cores."""

import argparse
import importlib
import importlib.util
import json
import os
import tempfile
from dataclasses import asdict
from pathlib import Path

from benchmarks.bench import Bench
from benchmarks.rows import HEADER, Row

_NEEDS = {
    "end_to_end": ("--shapes", "torch"),
    "fine_tuning": ("--shapes", "torch"),
    "miml_step": ("torch",),
    "elephant": ("--elephant", "torchmil"),
    "predicting": ("--shapes", "torch"),
    "lite": ("--shapes", "torch", "ai_edge_litert"),
    "server": ("--shapes", "httpx"),
    "large_photos": (),
    "scale": (),
    "matmul_share": ("--shapes",),
}
"""Each benchmark's module, and the data and packages that it can't run without."""


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(_NEEDS)}")
    parser.add_argument("--shapes", type=Path, help="a manifest with splits and missing photos")
    parser.add_argument("--elephant", type=Path, help="the Elephant feature bags")
    parser.add_argument("--out", type=Path, help="a JSON file for the figures")
    parser.add_argument("--smoke", action="store_true", help="tiny sizes, to check that all runs")
    arguments = parser.parse_intermixed_args()
    arguments.names = arguments.names or list(_NEEDS)
    for name in arguments.names:
        if name not in _NEEDS:
            parser.error(f"{name!r} is not a benchmark. Use any of: {', '.join(_NEEDS)}.")
        for need in _NEEDS[name]:
            if need.startswith("--"):
                path = getattr(arguments, need.removeprefix("--"))
                if not path or not path.is_file():
                    parser.error(f"{name} needs {need}=FILE, and was given {path or 'none'}.")
            elif not importlib.util.find_spec(need):
                parser.error(f"{name} needs {need}. Install it: pip install '.[benchmarks]'")
    if arguments.out and not arguments.out.parent.is_dir():
        parser.error(f"--out={arguments.out} is in a folder that does not exist. Make it first.")
    return arguments


def main() -> None:
    arguments = _arguments()
    from nested_mil_tf.train_loop.machine import best_precision

    precision, cores = best_precision(), len(os.sched_getaffinity(0))
    caveat = " Smoke sizes: these figures mean nothing." * arguments.smoke
    print(f"{cores} cores, {precision} unless a row says otherwise.{caveat}\n\n{HEADER}")
    results: list[dict[str, object]] = []
    for name in arguments.names:
        with tempfile.TemporaryDirectory(prefix="nested-mil-benchmark-") as scratch:
            os.environ["NESTED_MIL_CACHE"] = os.path.join(scratch, "cache")
            bench = Bench(
                arguments.shapes, arguments.elephant, Path(scratch), precision, arguments.smoke
            )
            rows: list[Row] = importlib.import_module(f"benchmarks.{name}").run(bench)
        print(*(row.markdown() for row in rows), sep="\n", flush=True)
        results += [{"name": name, **asdict(r), "ratio": r.ratio, "met": r.met} for r in rows]
        if arguments.out:
            conditions = {"cores": cores, "precision": precision, "smoke": arguments.smoke}
            arguments.out.write_text(json.dumps({**conditions, "rows": results}, indent=2))


if __name__ == "__main__":
    main()
