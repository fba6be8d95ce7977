"""On CPUs, the parts of an all-to-all are cut by equal kernels, of which XLA compiles one."""

import jax
import jax.numpy as jnp
import pytest
from jax import lax
from jax.sharding import PartitionSpec as P

from shardwright.ir.modules import module_text, parse_module
from shardwright.xla.hlo import parse_hlo
from shardwright.xla.profile import Profile
from support.census import census
from support.execute import Executable
from support.passes import legalized
from support.programs import assert_same, mesh_of, sample


def exchanging(x, axes, split, join, make=jnp.negative, **options):
    def body(block):
        return lax.all_to_all(make(block), "x", split, join, tiled=True)

    specs = {"in_specs": P(None, "x"), "out_specs": P(None, "x")}
    mapped = jax.shard_map(body, mesh=mesh_of(**axes), **specs, **options)
    return jax.jit(mapped).lower(x).as_text()


@pytest.mark.parametrize(
    ("axes", "split", "join", "dtype"),
    [
        ({"x": 4}, 0, 2, "float32"),
        ({"x": 4, "y": 2}, 2, 0, "complex64"),
        ({"y": 2, "x": 3}, 1, 1, "int8"),
        ({"x": 6}, 2, 1, "bfloat16"),
    ],
)
def test_the_values_and_the_traffic_stay(axes, split, join, dtype):
    x = sample((12, 36, 12), dtype)
    before = exchanging(x, axes, split, join)
    after = legalized(before)
    assert after.count("stablehlo.dynamic_slice") == axes["x"]
    assert legalized(after) == after
    stock, ours = Executable(before, quick=True), Executable(after, quick=True)
    assert_same(ours(x), stock(x))
    assert census(ours.as_text()) == census(stock.as_text())


@pytest.mark.parametrize("make", [jnp.negative, jnp.asarray], ids=["computed", "stored"])
@pytest.mark.parametrize("split", [0, 1, 2])
def test_the_kernels_of_the_parts_are_equal_and_count_once(split, make):
    def kernels(program):
        (exchange,) = (each for each in program.entry.instructions if each.opcode == "all-to-all")
        bodies = (part.callees[0][1].instructions for part in exchange.operands)
        return {tuple((i.opcode, i.type, i.attributes) for i in body) for body in bodies}

    before = exchanging(jnp.zeros((16, 128, 16)), {"x": 8}, split, 1, make)
    texts = before, legalized(before)
    stock, ours = (parse_hlo(Executable(text, quick=True).as_text()) for text in texts)
    assert (len(kernels(stock)), len(kernels(ours))) == (8, 1)
    assert Profile(ours, [], 1).code < Profile(stock, [], 1).code


@pytest.mark.parametrize("join", [0, 2])
def test_the_parts_that_arrive_are_joined_by_nothing_but_a_concatenation(join):
    text = legalized(exchanging(jnp.zeros((16, 128, 16)), {"x": 8}, 1, join))
    last = parse_hlo(Executable(text, quick=True).as_text()).entry.root
    inner = last.callees[0][1].instructions if last.callees else [last]
    assert {each.opcode for each in inner} - {"parameter"} == {"concatenate"}


@pytest.mark.parametrize(
    ("axes", "options", "platform"),
    [
        ({"x": 4}, {}, "tpu"),
        ({"x": 4}, {}, None),
        ({"x": 2}, {}, "cpu"),
        ({"x": 4, "y": 2}, {"axis_names": {"x"}}, "cpu"),
    ],
    ids=["accelerator", "any platform", "two parts", "partly left to XLA"],
)
def test_other_exchanges_stay_as_they_are(axes, options, platform):
    before = exchanging(jnp.zeros((8, 16, 8)), axes, 0, 2, **options)
    assert legalized(before, platform) == module_text(parse_module(before))
