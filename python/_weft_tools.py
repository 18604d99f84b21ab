"""Starts the wheel's tools. It is outside the package, whose import loads JAX."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    # Python ignores these, and the tool would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(Path(__file__).parent / "weft/bin" / Path(sys.argv[0]).name, sys.argv)
