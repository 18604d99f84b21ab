"""The paths of a tree's leaves, such as "state.params.blocks.0.kernel"."""

import sys
from typing import Any

import jax


def _is_variable(node: Any) -> bool:
    nnx = sys.modules.get("flax.nnx")
    return nnx is not None and isinstance(node, nnx.Variable)


def paths_of(tree: Any, root: str = "") -> list[str]:
    """An NNX variable stands for its array, so a path has no final "value"."""
    paths = []
    for keys, node in jax.tree.leaves_with_path(tree, is_leaf=_is_variable):
        inner = [()]
        if _is_variable(node):
            inner = [own[1:] for own, _ in jax.tree.leaves_with_path(node)]
        for rest in inner:
            tail = jax.tree_util.keystr((*keys, *rest), simple=True, separator=".")
            paths.append(f"{root}.{tail}" if root and tail else root or tail)
    return paths
