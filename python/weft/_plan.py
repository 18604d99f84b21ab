"""What a step will hold, send and take, known before it runs."""

import functools
import html
import json
import os
from dataclasses import dataclass
from typing import Any

from weft import _core
from weft._context import Path


class Plan:
    """Printing it gives a few lines. A notebook shows the whole page."""

    def __init__(self, plan: _core.Plan) -> None:
        self._core = plan

    @functools.cached_property
    def report(self) -> dict[str, Any]:
        """The JSON report."""
        return dict(json.loads(self._core.json()))

    def text(self) -> str:
        """The brief report, and every collective, tensor and step."""
        return self._core.text()

    def explain(self, path: str) -> str:
        """How an argument or result is sharded, and why."""
        return self._core.explain(path)

    def save(self, file: Path) -> None:
        """The form follows the extension: .txt, .json or .html."""
        self._core.save(os.fspath(file))

    def __repr__(self) -> str:
        return self._core.brief()

    def _repr_html_(self) -> str:
        # The page's styles must not reach the rest of the notebook.
        return (
            f'<iframe sandbox srcdoc="{html.escape(self._core.html())}" '
            'style="width: 100%; height: 40em; border: 0"></iframe>'
        )


@dataclass(frozen=True)
class Layout:
    """Give `mesh` and `microbatches` to `weft.jit`."""

    mesh: dict[str, int]
    microbatches: int
    plan: Plan


@dataclass(frozen=True, repr=False)
class Ranking:
    """The layouts that fit, from the fastest down."""

    best: list[Layout]
    table: str

    def __repr__(self) -> str:
        return self.table
