"""Meshes and shardings, from JAX's forms to the library's."""

import operator
from collections.abc import Iterable, Mapping
from typing import Any

import jax
from jax.sharding import AbstractMesh, Mesh, NamedSharding, PartitionSpec

from weft._errors import refuse

Axes = list[tuple[str, int]]
Spec = list[list[str]]
MeshLike = Mapping[str, int] | Mesh | AbstractMesh


def axes_of(mesh: MeshLike | None) -> Axes:
    sizes: Any = mesh.shape if isinstance(mesh, Mesh | AbstractMesh) else mesh or {}
    try:
        axes = [(name, operator.index(size)) for name, size in sizes.items()]
        if all(isinstance(name, str) and 0 < size < 2**62 for name, size in axes):
            return axes
    except (AttributeError, TypeError):
        pass
    raise refuse(
        f"expected a mesh such as {{'data': 2, 'tensor': 2}}, but found {mesh!r}"
    )


def names_of(axes: Any) -> list[str]:
    """The axes of one dimension: None, a name or several."""
    if axes is None or axes is PartitionSpec.UNCONSTRAINED:
        return []
    names = list(axes) if isinstance(axes, tuple | list) else [axes]
    if not all(isinstance(name, str) for name in names):
        raise refuse(f"expected the names of mesh axes, but found {axes!r}")
    return names


def spec_of(spec: Any) -> Spec:
    if isinstance(spec, NamedSharding):
        spec = spec.spec
    if isinstance(spec, PartitionSpec):
        spec = spec.partitions
    if not isinstance(spec, tuple | list):
        raise refuse(
            f"expected a sharding such as (None, 'tensor'), but found {spec!r}",
            "give an entry for each dimension; () leaves a tensor whole",
        )
    return [names_of(axes) for axes in spec]


def per_leaf(prefix: Any, tree: Any, option: str) -> list[Any]:
    """The entry of `prefix` that covers each leaf of `tree`."""
    found: list[Any] = []
    try:
        jax.tree.map(
            lambda entry, part: found.extend([entry] * len(jax.tree.leaves(part))),
            prefix,
            tree,
            is_leaf=lambda entry: entry is None,
        )
    except ValueError as error:
        cause = str(error).splitlines()[0][:200]
        raise refuse(
            f"{option} is no prefix of the tree that it is for: {cause}"
        ) from None
    for entry in found:
        is_whole = isinstance(entry, jax.sharding.SingleDeviceSharding)
        if not (
            entry is None
            or is_whole
            or isinstance(entry, NamedSharding | PartitionSpec)
        ):
            raise refuse(
                f"expected a NamedSharding, a PartitionSpec or None in {option}, "
                f"but found {entry!r}"
            )
    return [e if isinstance(e, NamedSharding | PartitionSpec) else None for e in found]


def largest_mesh(shardings: Iterable[Any]) -> Axes:
    meshes = {s.mesh: None for s in shardings if isinstance(s, NamedSharding)}
    best = max(meshes, key=lambda mesh: (mesh.size, len(mesh.shape)), default=None)
    return axes_of(best)


def is_on(sharding: Any, mesh: Axes) -> bool:
    """Whether the sharding names only axes that the mesh has."""
    used = {name for names in spec_of(sharding) for name in names}
    return not isinstance(sharding, NamedSharding) or used <= dict(mesh).keys()
