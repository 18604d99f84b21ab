"""Compares the metrics of two processes on GPUs with those of one CPU."""

import json
import sys
from pathlib import Path

TOLERANCE = 2e-2


def figures_in(path: str) -> list[float]:
    steps = map(json.loads, Path(path).read_text().splitlines())
    return [step[key] for step in steps for key in ("loss", "grad_norm")]


def main(expected: str, found: str) -> None:
    pairs = zip(figures_in(expected), figures_in(found), strict=True)
    errors = [abs(b / a - 1) for a, b in pairs]
    text = f"error {max(errors):.1e} of {TOLERANCE:.0e} allowed"
    if not all(error <= TOLERANCE for error in errors):
        sys.exit(f"Two processes: FAILED: {text}")
    print(f"Two processes: ok, {text}")


if __name__ == "__main__":
    main(*sys.argv[1:])
