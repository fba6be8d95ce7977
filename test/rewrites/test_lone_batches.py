"""On CPUs, a device's gather or scatter over a batch of one has no index for that batch."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P

from shardwright.ir.modules import module_text, parse_module
from support.execute import Executable
from support.passes import legalized
from support.programs import assert_same, mesh_of, sample

ACCESSES = {
    "read": lambda x, i, y: x.at[i].get(mode="fill"),
    "read windows": lambda x, i, y: jax.vmap(
        lambda k: jax.lax.dynamic_slice_in_dim(x, k, 2, allow_negative_indices=False)
    )(i),
    "add": lambda x, i, y: x.at[i].add(y),
    "greatest": lambda x, i, y: x.at[i].max(y, mode="clip"),
}


def mapped(access, batch, **options):
    """Over two batches: one that the mesh splits to 1, and one of `batch`."""
    over_both = jax.vmap(jax.vmap(access, 1, 1))
    specs = {"in_specs": P("x"), "out_specs": P("x")}
    x, y = sample((4, 9, batch, 3)), sample((4, 5, batch, 3), seed=1)
    x[0, :2, 0, 0] = np.nan, -0.0
    i = np.random.default_rng(0).integers(-12, 12, (4, 5, batch), np.int32)
    f = jax.jit(
        jax.shard_map(over_both, mesh=mesh_of(x=4, y=2), **specs, **options), keep_unused=True
    )
    return f.lower(x, i, y).as_text(), (x, i, y)


def batching_dims(text):
    return re.findall(r"(?:operand|input)_batching_dims = \[(.*?)\]", text)


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize("access", ACCESSES.values(), ids=ACCESSES)
def test_the_values_stay_and_only_longer_batches_remain(access, batch):
    before, arguments = mapped(access, batch)
    after = legalized(before)
    assert (batching_dims(before), batching_dims(after)) == (["0, 1"], ["1"] * (batch - 1))
    assert_same(*(Executable(text, quick=True)(*arguments) for text in (after, before)))


def test_a_scatter_stores_fewer_indices():
    x, i = jnp.zeros((4, 16)), jnp.zeros((4, 4096), int)
    add = jax.vmap(lambda x, i: x.at[i].add(1.0))
    f = jax.jit(jax.shard_map(add, mesh=mesh_of(x=4), in_specs=P("x"), out_specs=P("x")))
    before = f.lower(x, i).as_text()
    stock, ours = (Executable(text, quick=True).as_text() for text in (before, legalized(before)))
    assert "s32[4096,2]" in stock and "s32[4096,2]" not in ours


@pytest.mark.parametrize(
    ("options", "platform"),
    [({}, "tpu"), ({}, None), ({"axis_names": {"x"}}, "cpu")],
    ids=["accelerator", "any platform", "partly left to XLA"],
)
def test_other_accesses_stay_as_they_are(options, platform):
    before, _ = mapped(ACCESSES["add"], 1, **options)
    assert legalized(before, platform) == module_text(parse_module(before))
