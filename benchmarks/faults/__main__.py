"""Plants faults, and prints how many the checks for review find."""

import argparse
import importlib
import tempfile
from pathlib import Path


def _parse_arguments() -> argparse.Namespace:
    """Returns the chosen check's name as `check`, and its flags."""
    parser = argparse.ArgumentParser("python -m benchmarks.faults", description=__doc__)
    checks = parser.add_subparsers(dest="check", required=True)
    photos = checks.add_parser("photos", help="edited copies, strange cases, and the time taken")
    photos.add_argument("--run", required=True)
    photos.add_argument("--foreign", type=Path, nargs="+", required=True, help="folders of photos")
    crowd = checks.add_parser("crowd", help="edited copies in a large index")
    crowd.add_argument("--run", required=True)
    crowd.add_argument("--photos", type=int, default=100_000)
    labels = checks.add_parser("labels", help="wrong labels")
    labels.add_argument("--manifest", type=Path, required=True)
    labels.add_argument("--plan", help="a plan.json for `auto` to follow")
    asking = checks.add_parser("asking", help="the view that is asked for, against others")
    asking.add_argument("--run", required=True)
    asking.add_argument("--whole", required=True, help="the manifest with no photo missing")
    promise = checks.add_parser("promise", help="a target that can't be had, through `train`")
    promise.add_argument("--runs", type=int, default=50)
    promise.add_argument("--recipe", choices=("auto", "quick"), default="auto")
    return parser.parse_args()


def main() -> None:
    """Runs the chosen check in a scratch folder, and prints its figures as they come."""
    arguments = vars(_parse_arguments())
    check = importlib.import_module(f"benchmarks.faults.{arguments.pop('check')}")
    with tempfile.TemporaryDirectory(prefix="nested-mil-faults-") as scratch:
        for name, figure in check.run(Path(scratch), **arguments):
            print(f"{name}: {figure}", flush=True)


if __name__ == "__main__":
    main()
