"""The builder's manual regions and collectives, executed."""

import itertools

import numpy as np
import pytest

from shardwright.analysis.scalars import Scalars
from shardwright.ir.builder import Builder
from shardwright.ir.manual import manual_region
from shardwright.ir.mlir import ir
from shardwright.ir.modules import module_text, parse_module
from shardwright.ir.ops import body, functions, producer, terminator
from shardwright.ir.sharding import Sharding, read_meshes
from shardwright.spmd.collectives import Collectives
from shardwright.spmd.monoid import SUM
from support.execute import Executable

TEMPLATE = """
sdy.mesh @mesh = <["x"=2, "y"=4]{order}>
func.func @main(%x: tensor<{n}xi32>) -> tensor<{n}xi32> {{ return %x : tensor<{n}xi32> }}
"""
CASES = {
    "index": (
        lambda b, c, x, axes: b.broadcast(c.shard_index(axes), [2]),
        lambda x: np.arange(16) // 2,
    ),
    "permute": (
        lambda b, c, x, axes: c.permute(x, axes, [(i, (i + 1) % 8) for i in range(8)]),
        lambda x: np.roll(x, 2),
    ),
    "all_reduce": (
        lambda b, c, x, axes: c.all_reduce(SUM, x, axes),
        lambda x: np.tile(x.reshape(8, 2).sum(0), 8),
    ),
    "gather_then_scatter": (
        lambda b, c, x, axes: c.reduce_scatter(SUM, c.all_gather(x, axes, 0), axes, 0),
        lambda x: 8 * x,
    ),
    "all_to_all": (
        lambda b, c, x, axes: c.all_to_all(x, axes[1:], 0, 0),
        lambda x: x.reshape(4, 2, 2).transpose(0, 2, 1).ravel(),
    ),
}


@pytest.mark.parametrize("order", ["", ", device_ids=[3, 0, 7, 1, 6, 2, 5, 4]"])
@pytest.mark.parametrize("n", [16, 15])
@pytest.mark.parametrize("case", CASES)
def test_collectives_follow_shard_order(case, n, order):
    build, expected = CASES[case]
    module = parse_module(TEMPLATE.format(n=n, order=order))
    mesh = read_meshes(module)["mesh"]
    axes = (mesh.axis("y"), mesh.axis("x"))
    sharding, end, b = (
        Sharding(mesh, (axes,)),
        terminator(body(functions(module)["main"])),
        Builder(),
    )
    with module.context, ir.Location.unknown():
        b.move_before(end)
        x = end.operands[0]
        [end.operands[0]] = manual_region(
            b,
            [(x, sharding)],
            [(x.type, sharding)],
            lambda blocks: [build(b, Collectives(b, mesh), blocks[0], axes)],
        )
    data = np.arange(1, n + 1, dtype=np.int32)
    [got] = Executable(module_text(module))(data)
    np.testing.assert_array_equal(got, expected(np.pad(data, (0, 16 - n)))[:n])


@pytest.mark.parametrize("sizes", [(2, 2, 2), (3, 1, 2), (1, 2, 4)])
def test_shard_index_counts_along_any_axes_in_any_order(sizes):
    spelled = ", ".join(f'"{name}"={size}' for name, size in zip("xyz", sizes, strict=True))
    module = parse_module(f"sdy.mesh @mesh = <[{spelled}]>")
    mesh = read_meshes(module)["mesh"]
    *major, last = mesh.axes
    parts = [*major, *last.cut(2)]
    partitions = np.arange(mesh.size)
    with module.context, ir.Location.unknown():
        device = Collectives(Builder(ir.InsertionPoint(module.body)), mesh)
        for axes in itertools.chain(*(itertools.permutations(parts, n) for n in range(5))):
            want = 0 * partitions
            for axis in axes:
                want = want * axis.size + partitions // axis.stride % axis.size
            assert (Scalars({}, partitions)(device.shard_index(axes)) == want).all(), axes
        [converted] = producer(device.shard_index(mesh.axes)).operands
        assert producer(converted, "stablehlo.partition_id")
