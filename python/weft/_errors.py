"""Errors and warnings, at the user's own line."""

import os
import sys
import warnings
from collections.abc import Sequence
from types import FrameType
from typing import NoReturn

from weft import _core

Line = tuple[str, int]

_PACKAGE = os.path.dirname(__file__) + os.sep
# The library's help names its C++ API. The longer phrases come first.
_IN_PYTHON = {
    "padded(...), Uneven::Pad or --uneven=pad": 'uneven="pad"',
    "Uneven::Pad or --uneven=pad": 'uneven="pad"',
    "padded(...)": 'uneven="pad"',
    "pass the argument without std::move": "leave it out of donate_argnums",
    "with std::move": "with donate_argnums",
    "it was moved into this call": "it was donated to this call",
    "in JitOptions::batch": "in batch_argnums",
    "JitOptions::pipeline.axis": "pipeline_axis",
    "--tf32 or Precision::allowTf32": "allow_tf32",
    "--threads or ContextOptions::threads": "weft.Context(threads=...)",
    "searchLayouts, or weft-train's --mesh=auto,": "the function's search()",
    "remat (--remat=full)": "jax.checkpoint",
    "the data axis (--shard-optimizer)": "the data axis, with rules",
    "accept the loss with acceptRounding": "filter this warning",
    "call toHost": "call numpy.asarray",
    "cannot tap inside": "cannot use jax.debug.print or callback inside",
    "and tap it there": "and print it there",
    "tap the values": "print the values",
    "shardMap": "shard_map",
    "allReduce or allGather": "psum or all_gather",
    "allReduce": "psum",
    "axisSize": "jax.lax.axis_size",
}


class Error(Exception):
    """What Weft refuses, and why.

    `file` and `line` are those of the first cause. `paths` names every tensor at
    fault, where the message lists only a few.
    """

    def __init__(
        self, message: str, line: Line = ("", 0), paths: Sequence[str] = ()
    ) -> None:
        super().__init__(message)
        self.file, self.line = line
        self.paths = tuple(paths)


class WeftWarning(UserWarning):
    """A program that runs, but perhaps not as it was meant to."""


def caller() -> Line:
    frame: FrameType = sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


def refuse(message: str, *advice: str, line: Line | None = None) -> Error:
    file, number = line or caller()
    lines = [f"{file}:{number}: error: {message}", *(f"  help: {a}" for a in advice)]
    return Error("\n".join(lines), (file, number))


def _reword(text: str) -> str:
    for theirs, ours in _IN_PYTHON.items():
        text = text.replace(theirs, ours)
    return text


def raise_from_library(message: bytes, line: Line, paths: list[str]) -> NoReturn:
    text = _reword(message.decode(errors="replace"))
    if not line[0] and ": error: " not in text:
        raise refuse(text.removeprefix("error: "))
    raise Error(text, line if line[0] else caller(), paths)


def give_warnings() -> None:
    for text, line in _core.take_warnings():
        message = _reword(text.removeprefix("warning: "))
        warnings.warn_explicit(message, WeftWarning, *(line if line[0] else caller()))
