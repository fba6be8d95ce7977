"""Showing the passes the index tables that JAX hands to `@main` as arguments.

From 0.12.1, JAX hoists constants over 1 kB. It lowers a module for one set of constants only, and
the persistent cache's key is taken from the rewritten module, so their values may be relied on.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from shardwright.ir.builder import Builder
from shardwright.ir.entry import state_contents
from shardwright.ir.mlir import Module, ir
from shardwright.ir.ops import body, functions
from shardwright.ir.types import element_type, shape

_LARGEST_CONSTANT_BYTES = 1 << 20
_LARGEST_TABLE_BYTES = 1 << 24


def embed_index_tables(module: Module, constants: Sequence[Any], pipeline: str) -> bool:
    """Use constants in place of the hoisted integer arguments. Says whether there were any.

    Under "finite", so too for the matrices and masks that may be banded. A long table stays an
    argument, which states its contents.
    """
    wanted = shown(constants, pipeline)
    if not any(wanted):
        return False
    main = functions(module)["main"]
    described = zip(body(main).arguments, main.attributes["arg_attrs"], strict=True)
    hoisted = [argument for argument, attributes in described if "jax.const" in attributes]
    if len(hoisted) != len(constants):
        return False
    with module.context, main.location:
        builder = Builder(ir.InsertionPoint.at_block_begin(body(main)), main.location)
        for argument, constant, is_wanted in zip(hoisted, constants, wanted, strict=True):
            if not is_wanted or shape(argument) != constant.shape:
                continue
            if _is_embedded(constant, pipeline):
                table = builder.constant(np.asarray(constant), element_type(argument))
                argument.replace_all_uses_with(table)
            else:
                state_contents(argument, np.asarray(constant))
    return True


def shown(constants: Sequence[Any], pipeline: str) -> list[bool]:
    """For each constant, whether the passes see its values.

    For `x[table]`, JAX works out `table < 0` in NumPy and hoists that too.
    """
    are_tables = [_kind(c) in ("i", "u") and c.nbytes <= _LARGEST_TABLE_BYTES for c in constants]
    shapes = {each.shape for each in itertools.compress(constants, are_tables)}
    return [
        is_table or (_kind(each) == "b" and each.shape in shapes) or _is_embedded(each, pipeline)
        for each, is_table in zip(constants, are_tables, strict=True)
    ]


def _kind(constant: Any) -> str | None:
    # A sharded array is data, and its sharding would be lost. The test must not depend on which
    # process asks, since all of them have to compile the same program.
    if isinstance(constant, jax.Array) and not constant.is_fully_replicated:
        return None
    return getattr(getattr(constant, "dtype", None), "kind", None)


def _is_embedded(constant: Any, pipeline: str) -> bool:
    if (kind := _kind(constant)) in ("b", "f") and pipeline == "finite":
        return _may_be_band(constant)
    return kind in ("i", "u") and constant.nbytes <= _LARGEST_CONSTANT_BYTES


def _may_be_band(constant: Any) -> bool:
    """Whether two opposite corners of a matrix hold what over a quarter of its elements do."""
    if constant.ndim < 2 or not 0 < constant.nbytes <= _LARGEST_TABLE_BYTES:
        return False
    table = np.asarray(constant)
    corner = table[..., 0, -1].flat[0]
    return bool((table[..., -1, 0] == corner).all() and (table == corner).mean() > 0.25)
