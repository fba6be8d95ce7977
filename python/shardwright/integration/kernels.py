"""Keeping in the module what `vmap` knew of a foreign kernel: that its rows are independent.

An FFI call gets an attribute, by which `foreign_call_per_shard` runs it on blocks. A Pallas kernel
has the size of its batch compiled in. So it is lowered for one device's share, as a map over the
shares, and `sw-loops` gives each share to its owner.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.interpreters import mlir

from shardwright.integration import private_kernels
from shardwright.ir.foreign import mark_batch_rank
from shardwright.ir.mlir import Module

_BATCH_RANK = "shardwright_batch_rank"
_VECTORIZED = ("broadcast_all", "expand_dims")
"""The ways to `vmap` an FFI call that give every operand the new dimension."""


def install(pipeline_for: Callable[[Module], str | None]) -> None:
    def lower_pallas(lower: Callable[..., Any], context: Any, *operands: Any, **params: Any) -> Any:
        pipeline = pipeline_for(context.module_context.module)
        devices = 1 if pipeline in (None, "none") else private_kernels.automatic_devices(context)
        call = private_kernels.batched_pallas_call(context, params) if devices > 1 else None
        if call is None or (shares := math.gcd(call.size, devices)) == 1:
            return lower(context, *operands, **params)
        mapped = mlir.lower_fun(lambda *arrays: _by_shares(call, shares, arrays))
        return mapped(private_kernels.on_one_device(context), *operands)

    private_kernels.wrap_ffi(_batch_ffi, _lower_ffi)
    private_kernels.wrap_pallas(lower_pallas)


def _batch_ffi(batch: Callable[..., Any], *args: Any, **params: Any) -> Any:
    if params.get("vmap_method") in _VECTORIZED:
        params[_BATCH_RANK] = params.get(_BATCH_RANK, 0) + 1
    return batch(*args, **params)


def _lower_ffi(lower: Callable[..., Any], context: Any, *operands: Any, **params: Any) -> Any:
    count = params.pop(_BATCH_RANK, 0)
    results = lower(context, *operands, **params)
    if count and len(results):
        mark_batch_rank(results[0], count)
    return results


def _by_shares(call: private_kernels.BatchedCall, shares: int, arrays: Sequence[Any]) -> list[Any]:
    size = call.size // shares

    def dealt(x: Any, dim: int) -> Any:
        return jnp.moveaxis(x.reshape(*x.shape[:dim], shares, size, *x.shape[dim + 1 :]), dim, 0)

    def run(rows: dict[int, Any]) -> Any:
        return call.resized(size)(*(rows.get(place, x) for place, x in enumerate(arrays)))

    results = jax.lax.map(
        run, {place: dealt(arrays[place], dim) for place, dim in call.dims.items()}
    )
    return [result.reshape(call.size, *result.shape[2:]) for result in results]
