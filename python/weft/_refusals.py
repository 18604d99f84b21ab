"""Short errors for what JAX refuses while it traces.

JAX's own list every leaf that differs, and not the op at fault. These read the
branches or the loop's body from the frames of its traceback. Where a version of JAX
keeps them otherwise, its own error stands.
"""

import os
import re
import traceback
from collections import Counter, deque
from dataclasses import dataclass
from typing import Any

import jax
from jax.extend.core import Var

from weft._errors import Error, Line, caller, refuse
from weft._paths import paths_of
from weft._types import short_name

_OWN = tuple(os.path.dirname(file) + os.sep for file in (jax.__file__, __file__))
_MOST_PATHS, _MOST_KINDS = 3, 3


@dataclass(frozen=True)
class _Side:
    name: str
    avals: list[Any]
    jaxpr: Any = None


def _innermost(lines: list[Line]) -> Line:
    """The first that is neither JAX's nor Weft's."""
    return next((line for line in lines if not line[0].startswith(_OWN)), caller())


def _promotion(jaxpr: Any, index: int, narrow: Any) -> tuple[Line, str] | None:
    """The nearest op before a result that widens `narrow`, and its line."""
    makers = {var: eqn for eqn in jaxpr.eqns for var in eqn.outvars}
    wide = jaxpr.outvars[index].aval.dtype
    queue, seen = deque([(jaxpr.outvars[index], None)]), set()
    while queue:
        var, user = queue.popleft()
        if not isinstance(var, Var) or var not in makers or var in seen:
            continue
        seen.add(var)
        eqn = makers[var]
        if any(operand.aval.dtype == narrow for operand in eqn.invars):
            frames = eqn.source_info.traceback.frames
            line = _innermost([(frame.file_name, frame.line_num) for frame in frames])
            is_cast = eqn.primitive.name == "convert_element_type"
            if (
                is_cast
                and user
                and user.source_info.traceback == eqn.source_info.traceback
            ):
                eqn = user
            return line, eqn.params.get("name") or eqn.primitive.name
        queue.extend((v, eqn) for v in eqn.invars if v.aval.dtype == wide)
    return None


def _note(sides: tuple[_Side, _Side], wrong: list[int]) -> list[str]:
    causes: Counter[tuple[Line, str, str, str]] = Counter()
    for i in wrong[:1000]:
        for own, other in (sides, sides[::-1]):
            wide, narrow = own.avals[i], other.avals[i]
            if own.jaxpr and (found := _promotion(own.jaxpr.jaxpr, i, narrow.dtype)):
                causes[*found, short_name(narrow), short_name(wide)] += 1
    return [
        f"{file}:{line}: note: {count} went from {before} to {after} here, in {op}"
        for ((file, line), op, before, after), count in causes.most_common(2)
    ]


def _mismatch(
    subject: str, what: str, sides: tuple[_Side, _Side], paths: list[str], line: Line
) -> Error | None:
    pairs = list(zip(sides[0].avals, sides[1].avals, strict=True))
    of_shape = any(a.shape != b.shape for a, b in pairs)
    kinds: dict[tuple[str, ...], list[int]] = {}
    for i, pair in enumerate(pairs):
        names = tuple(
            short_name(x) + (str(list(x.shape)) if of_shape else "") for x in pair
        )
        if names[0] != names[1]:
            kinds.setdefault(names, []).append(i)
    wrong = sorted(i for indices in kinds.values() for i in indices)
    if not wrong:
        return None
    kind, share = "type" if of_shape else "dtype", f"{len(wrong)} of {len(pairs)}"
    lines = [
        f"{line[0]}:{line[1]}: error: {subject} disagree on the {kind} of {share} {what}"
    ]
    for (first, second), indices in list(kinds.items())[:_MOST_KINDS]:
        shown = [paths[i] or "the only one" for i in indices[:_MOST_PATHS]]
        shown += [f"and {len(indices) - _MOST_PATHS} more"] * (
            len(indices) > _MOST_PATHS
        )
        lines.append(
            f"  {sides[0].name} {first}, {sides[1].name} {second}: {', '.join(shown)}"
        )
    if of_shape:
        lines.append("  help: give both sides one shape, as with jnp.zeros_like")
    else:
        lines += _note(sides, wrong)
        lines.append(
            "  help: cast one side with jax.tree.map(lambda x, like: "
            "x.astype(like.dtype), tree, other)"
        )
    return Error("\n".join(lines), line, [paths[i] for i in wrong])


def _branches(own: dict[str, Any], outer: dict[str, Any], line: Line) -> Error | None:
    first, second = own["out_avals1"], own["out_avals2"]
    if first.tree != second.tree:
        return None
    if own["api_name"] == "cond":
        names, jaxprs = (
            ("true branch", "false branch"),
            (outer["true_jaxpr"], outer["false_jaxpr"]),
        )
    else:
        names = ("branch 0", f"branch {outer['i'] + 1}")
        jaxprs = (outer["jaxprs"][0], outer["jaxpr"])
    sides = (
        _Side(names[0], list(first), jaxprs[0]),
        _Side(names[1], list(second), jaxprs[1]),
    )
    subject = f"{own['api_name']}'s branches"
    return _mismatch(subject, "results", sides, paths_of(first.unflatten()), line)


def _carries(own: dict[str, Any], outer: dict[str, Any], line: Line) -> Error | None:
    before, after = own["in_carry"], own["out_carry"]
    if before.tree.num_leaves != after.tree.num_leaves:
        return None
    body = outer.get("body_jaxpr") or outer["jaxpr"]
    sides = _Side("before", list(before)), _Side("after", list(after), body)
    subject = f"the start and the end of the {own['name']}"
    return _mismatch(subject, "carries", sides, paths_of(after.unflatten()), line)


def explain(error: Exception) -> Error | None:
    frames = list(traceback.walk_tb(error.__traceback__))[::-1]
    line = _innermost([(frame.f_code.co_filename, number) for frame, number in frames])
    place = frames[0][0].f_code
    if not place.co_filename.startswith(_OWN[0]):
        return None
    if re.search(r"evenly divi|divisible by", text := " ".join(str(error).split())):
        return refuse(
            text[:500],
            "pad the array yourself, or leave this split to Weft: with_sharding_constraint "
            'pads, and so do rules and in_shardings under uneven="pad"',
            line=line,
        )
    read = {"_check_branch_outputs": _branches, "_check_carry_type": _carries}
    try:
        return read[place.co_name](frames[0][0].f_locals, frames[1][0].f_locals, line)
    except (KeyError, AttributeError):
        return None
