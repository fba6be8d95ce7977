"""Choosing the shardings of results that were computed on Auto axes, for their Explicit types.

A type needs its sharding while the function is traced, long before Shardy could propagate one.
So results are modelled on the arguments. Any choice is correct, and a poor one costs a reshard.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, takewhile
from typing import Any

import jax
from jax.sharding import NamedSharding, PartitionSpec

from shardwright.integration.arrays import axes_by_dim
from shardwright.integration.marks import RESULT_MARK
from shardwright.integration.private_shardings import constraint_behind

Path = tuple[Any, ...]
Shape = tuple[int, ...]
Dims = tuple[tuple[Any, ...], ...]
"""The mesh axes that split each dimension."""

_HIGHEST_RANK = 8
"""Beyond it, there are too many ways to align two shapes."""


@dataclass(frozen=True)
class Model:
    """An argument that results may take after."""

    path: Path
    shape: Shape
    dims: Dims


def typed_results(
    results: Any,
    mesh: Any,
    out_shardings: Any,
    arguments: Sequence[tuple[Path, Any]],
    closed_over: Sequence[Any],
    unchanged: Mapping[int, Any],
) -> Any:
    """`results`, resharded on `mesh`. `unchanged` has, by `id`, the arguments to hand back."""
    leaves, structure = jax.tree.flatten_with_path(results)
    arrays = [(path, x) for path, x in leaves if isinstance(x, jax.Array)]
    models = [_model(path, x) for path, x in (*arguments, *(((), x) for x in closed_over))]
    placed = [(path, x.shape) for path, x in arrays]
    chosen = dict(
        zip(dict(placed), choose_dims(placed, models, mesh.shape, len(arguments)), strict=True)
    )
    stated = dict(_constrained(arrays, mesh.shape)) | _stated(out_shardings, results)

    def typed(path: Path, result: Any) -> Any:
        if path not in chosen:
            return result
        if id(result) in unchanged and path not in stated:
            return unchanged[id(result)]
        dims = axes_by_dim(stated[path], result.ndim) if path in stated else chosen[path]
        kept = (tuple(axis for axis in axes if axis in mesh.explicit_axes) for axes in dims)
        spec = PartitionSpec(*(axes or None for axes in kept))
        return jax.sharding.reshard(result, NamedSharding(mesh, spec))

    return structure.unflatten(typed(path, result) for path, result in leaves)


def _model(path: Path, array: Any) -> Model:
    spec = jax.typeof(array).sharding.spec
    return Model(path, array.shape, tuple(axes_by_dim(spec, array.ndim)))


def _stated(out_shardings: Any, results: Any) -> dict[Path, PartitionSpec]:
    prefixes, structure = jax.tree.flatten_with_path(out_shardings)
    try:
        subtrees = structure.flatten_up_to(results)
    except ValueError:  # JAX will say so
        return {}
    return {
        (*outer, *inner): spec
        for (outer, sharding), subtree in zip(prefixes, subtrees, strict=True)
        if isinstance(spec := getattr(sharding, "spec", sharding), PartitionSpec)
        for inner, _ in jax.tree.leaves_with_path(subtree)
    }


def _constrained(
    arrays: Sequence[tuple[Path, Any]], sizes: Mapping[Any, int]
) -> Iterator[tuple[Path, PartitionSpec]]:
    """The results that come straight from a constraint, if a type can say the same."""
    for path, x in arrays:
        if isinstance(sharding := constraint_behind(x, RESULT_MARK), NamedSharding):
            dims = zip(x.shape, axes_by_dim(sharding.spec, x.ndim), strict=True)
            is_even = all(n % _shards((axes,), sizes) == 0 for n, axes in dims)
            if is_even and PartitionSpec.UNCONSTRAINED not in sharding.spec:
                yield path, sharding.spec


def choose_dims(
    results: Sequence[tuple[Path, Shape]],
    models: Sequence[Model],
    sizes: Mapping[Any, int],
    arguments: int,
) -> list[Dims]:
    """The sharding of each result. The first `arguments` models prevail over the others."""
    alike: dict[Shape, list[Model]] = defaultdict(list)
    for model in models[:arguments]:
        alike[model.shape].append(model)
    for model in models[arguments:]:
        alike.setdefault(model.shape, [model])
    paths: dict[Shape, list[Path]] = defaultdict(list)
    for path, shape in results:
        paths[shape].append(path)
    distinct = list(dict.fromkeys((model.shape, model.dims) for model in models))
    found: dict[Path, Dims] = {}
    for shape, group in paths.items():
        if shape in alike:
            found.update(_by_place(group, alike[shape], sizes))
        else:
            found.update(dict.fromkeys(group, _by_dimensions(shape, distinct, sizes)))
    return [found[path] for path, _ in results]


def _by_place(
    paths: Sequence[Path], models: Sequence[Model], sizes: Mapping[Any, int]
) -> Iterator[tuple[Path, Dims]]:
    """Pairs results with the arguments of their shape: by name, else in order, else the finest."""
    if len({model.dims for model in models}) == 1:
        yield from ((path, models[0].dims) for path in paths)
        return
    in_order = len(paths) > 1
    for index, path in enumerate(paths):
        ranks = [
            (
                _shared_names(path, model.path),
                in_order and place == index % len(models),
                _shards(model.dims, sizes),
            )
            for place, model in enumerate(models)
        ]
        yield path, models[ranks.index(max(ranks))].dims


def _shared_names(first: Path, second: Path) -> int:
    """The length of the paths' common end, or 0 if that holds only positions."""
    pairs = zip(reversed(first), reversed(second), strict=False)
    shared = [key for key, _ in takewhile(lambda pair: pair[0] == pair[1], pairs)]
    is_named = any(isinstance(getattr(k, "key", getattr(k, "name", 0)), str) for k in shared)
    return len(shared) * is_named


def _by_dimensions(
    shape: Shape, models: Sequence[tuple[Shape, Dims]], sizes: Mapping[Any, int]
) -> Dims:
    """Aligns the dimensions with those of the most similar argument, and takes over their axes.

    From `f32[64@x,64@y]`, a trajectory gets `f32[10,64@x,64@y]` and an interior `f32[62@x,64@y]`.
    The spectrum `c64[64,33]` gets `c64[64@(x,y),33]`, since y does not divide 33.
    """
    best: tuple[tuple[int, ...], Dims] = (), ((),) * len(shape)
    for given, dims in models:
        if any(dims) and all(isinstance(extent, int) for extent in (*shape, *given)):
            options = (_wanted(shape, given, dims, p) for p in _alignments(len(shape), len(given)))
            equal, wanted = max(options, key=lambda option: (len(option[0]), len(option[1])))
            taken = _dividing(shape, wanted, sizes)
            rank = (any(equal), _shards(taken, sizes), len(equal), math.prod(given))
            if any(taken) and rank > best[0]:
                best = rank, taken
    return best[1]


def _wanted(
    shape: Shape, given: Shape, dims: Dims, pairs: Sequence[tuple[int, int]]
) -> tuple[Dims, dict[int, tuple[Any, ...]]]:
    """The axes of the paired dimensions of equal length, and the axes for each dimension."""
    equal = [(i, j) for i, j in pairs if shape[i] == given[j]]
    if len(shape) == 1 and shape[0] == math.prod(given):  # flattened
        return dims, {0: sum(dims, ())}
    # A dimension of another length is the same one only if none has been reduced away.
    kept = pairs if len(shape) >= len(given) else equal
    near = {i: dims[j] for i, j in kept if given[j] <= 4 * shape[i] <= 16 * given[j]}
    return tuple(dims[j] for _, j in equal), near


def _alignments(rank: int, other: int) -> Iterator[list[tuple[int, int]]]:
    """Pairings of dimensions that keep their order. Likely ones are first.

    Those are the trailing dimensions of a stack, and the leading ones of a reduction.
    """
    if max(rank, other) > _HIGHEST_RANK:
        yield list(zip(range(rank), range(other), strict=False))
    elif rank >= other:
        for chosen in reversed(list(combinations(range(rank), other))):
            yield list(zip(chosen, range(other), strict=True))
    else:
        for chosen in combinations(range(other), rank):
            yield list(enumerate(chosen))


def _dividing(
    shape: Shape, wanted: Mapping[int, tuple[Any, ...]], sizes: Mapping[Any, int]
) -> Dims:
    """A type is split evenly, so an axis that does not divide goes to another dimension."""
    dims: list[tuple[Any, ...]] = [()] * len(shape)

    def place(axis: Any, dim: int) -> bool:
        fits = shape[dim] % _shards(((*dims[dim], axis),), sizes) == 0
        dims[dim] += (axis,) * fits
        return fits

    left = [axis for dim, axes in wanted.items() for axis in axes if not place(axis, dim)]
    for axis in left:
        any(place(axis, dim) for dim in wanted)
    return tuple(dims)


def _shards(dims: Dims, sizes: Mapping[Any, int]) -> int:
    return math.prod(sizes.get(axis, 1) for axes in dims for axis in axes)
