"""Reshards, far concatenations and results: the same bits, in the messages that an expert sends."""

import itertools
import random
from collections import Counter

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax._src import dispatch
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

import shardwright as sw
from shardwright.geometry.deliveries import Grid, Piece, schedule
from shardwright.ir.builder import Builder
from shardwright.ir.mlir import ir
from shardwright.ir.modules import module_text, parse_module
from shardwright.ir.ops import body, functions, terminator, walk
from shardwright.ir.sharding import Axis, Sharding, read_meshes
from shardwright.ir.types import size_in_bytes
from shardwright.spmd import reshard as routes
from shardwright.spmd.lowering import kernel_region
from shardwright.spmd.moves import moves
from shardwright.spmd.reshard import reshard
from support.census import census
from support.execute import Executable
from support.programs import assert_same, check, mesh_of, sample

GRID, LINE = mesh_of(x=2, y=4), mesh_of(d=8)
XY, ROWS = ("x", "y"), P("d")
SENT = ("all_gather", "all_to_all", "collective_permute")


def test_a_schedule_takes_as_many_rounds_as_the_busiest_device_has_parcels():
    rng, blocks = random.Random(0), Grid((4,), tuple((4 * device,) for device in range(6)))
    for _ in range(50):
        order = rng.sample(range(24), 24)
        pieces = tuple(Piece(((to, to + 1),), 0, (at,)) for to, at in enumerate(order))
        rounds, got = schedule(pieces, (blocks,), blocks, 4), [None] * 24
        assert sum(each.is_remote for each in rounds) <= 4
        for each in rounds:
            senders, receivers, *_ = zip(*each.parcels, strict=True)
            assert len(set(senders)) == len(set(receivers)) == len(each.parcels)
            for parcel in each.parcels:
                got[4 * parcel.receiver + parcel.target[0]] = 4 * parcel.sender + parcel.start[0]
        assert got == order
        assert schedule(pieces, (blocks,), blocks, 3) is None


def random_sharding(rng, mesh, rank):
    """An axis of 4 devices may come in halves, which go to different dimensions."""
    dims = [() for _ in range(rank)]
    for axis in rng.sample(mesh.axes, len(mesh.axes)):
        parts = [axis]
        if axis.size == 4 and rng.random() < 0.3:
            parts = [Axis(axis.name, 2, 2 * axis.stride, 1), Axis(axis.name, 2, axis.stride, 2)]
        for part, dim in zip(parts, rng.sample(range(rank), len(parts)), strict=True):
            dims[dim] += (part,) * (rng.random() < 0.85)
    return Sharding(mesh, tuple(dims))


@pytest.mark.parametrize(
    ("axes", "shape"),
    [
        ('"x"=2, "y"=4]', (16, 8, 8)),
        ('"x"=2, "y"=4], device_ids=[3, 0, 6, 1, 7, 2, 5, 4', (13, 10)),
        ('"x"=2, "y"=2, "z"=2]', (8, 7, 12)),
        ('"x"=2, "y"=3]', (12, 11)),
        ('"x"=2, "y"=4]', (2, 4, 3, 2, 2, 5, 2)),
    ],
)
def test_any_reshard_keeps_the_values_and_sends_what_it_declares(axes, shape, count=12, seed=0):
    type_ = f"tensor<{'x'.join(map(str, shape))}xi32>"
    whole = f"{type_} {{sdy.sharding = #sdy.sharding<@mesh, [{', '.join(['{}'] * len(shape))}]>}}"
    module = parse_module(
        f"""sdy.mesh @mesh = <[{axes.removesuffix("]")}]>
        func.func @main(%x: {whole}) -> ({", ".join([whole] * count)}) {{
          return {", ".join(["%x"] * count)} : {", ".join([type_] * count)}
        }}"""
    )
    rng, block, declared = random.Random(seed), body(functions(module)["main"]), Counter()
    with module.context, ir.Location.unknown():
        builder, x, mesh = Builder(), block.arguments[0], read_meshes(module)["mesh"]
        builder.move_before(end := terminator(block))
        for index in range(count):
            lowering = reshard(x, *(random_sharding(rng, mesh, len(shape)) for _ in range(2)))
            [end.operands[index]] = kernel_region(builder, lowering, [x.type])
            declared.update((t.kind.replace("-", "_"), t.bytes) for t in lowering.transfers)
    names = ((op, op.name.removeprefix("stablehlo.")) for op in walk(module.operation))
    assert Counter((n, size_in_bytes(op.result)) for op, n in names if n in SENT) == declared
    values = np.arange(np.prod(shape), dtype="int32").reshape(shape)
    assert_same(Executable(module_text(module), quick=True)(values), [values] * count)


def test_a_search_that_is_cut_short_still_arrives(monkeypatch):
    monkeypatch.setattr(routes, "_MOST_STEPS", 1)
    for name in ("cheapest_route", "_best_route", "reshard_route"):  # past their caches
        monkeypatch.setattr(routes, name, getattr(routes, name).__wrapped__)
    test_any_reshard_keeps_the_values_and_sends_what_it_declares('"x"=2, "y"=4]', (9, 8, 6), 24)


def test_reshards_that_differ_only_in_idle_dimensions_share_one_search(monkeypatch):
    a, b, searches = (Axis("a", 2, 2),), (Axis("b", 2, 1),), []
    search = routes.cheapest_route
    monkeypatch.setattr(routes, "cheapest_route", lambda *xs: searches.append(xs) or search(*xs))
    for first, second in itertools.combinations(range(9), 2):
        start, end = (
            tuple({first: p, second: q}.get(dim, ()) for dim in range(9))
            for p, q in ((a, b), (b, a))
        )
        route = routes.reshard_route(routes.Payload((14,) * 9, 4), start, end, None)
        assert (route.steps[0].before, route.steps[-1].after) == (start, end)
    assert len(searches) == 1


@pytest.mark.parametrize(("parts", "most"), [(3, 100), (6, 2000)])
def test_the_route_for_many_qubits_visits_few_shardings(monkeypatch, parts, most):
    halves, visited = [(Axis(f"q{k}", 2, 2**k),) for k in range(parts)], []
    monkeypatch.setattr(routes, "moves", lambda *args: visited.append(args) or moves(*args))
    start = (*halves, *[()] * (16 - parts))
    end = ((), *halves[:0:-1], *[()] * (16 - parts))
    route = routes.reshard_route(routes.Payload((2,) * 16, 8), start, end, None)
    assert route.steps[-1].after == end
    assert 0 < len(visited) <= most


@pytest.mark.parametrize(
    ("shape", "start", "end", "traffic"),
    [
        ((8, 8, 8), P("y", None, "x"), P(None, XY), (1, 256)),
        ((8, 8, 8), P(XY), P(None, "y", "x"), (1, 256)),
        ((16, 16), P("x", "y"), P("y", "x"), (2, 128)),
        ((16, 16), P("x", "y"), P(), (1, 1024)),
        ((16, 16), P("y"), P("x"), (2, 512)),
    ],
)
def test_a_reshard_sends_each_element_once(shape, start, end, traffic):
    outcome = check(jnp.copy, GRID, (sample(shape), start), out=end, quick=True)
    assert outcome.traffic == traffic


@pytest.mark.parametrize(
    ("end", "traffic"),
    [(P(None, "y"), (1, 64)), (P(None, ("y", "x")), (1, 32)), (P("x"), (1, 128))],
)
def test_float8_is_sent_in_its_own_bits(end, traffic):
    x = np.arange(256, dtype=np.uint8).reshape(16, 16).view(jnp.float8_e5m2)
    moved = sw.jit(lambda x: x, out_shardings=NamedSharding(GRID, end))
    placed = jax.device_put(x, NamedSharding(GRID, P("x", "y")))
    compiled = moved.lower(placed).compile()
    assert np.asarray(compiled(placed)).tobytes() == x.tobytes()
    sent = census(compiled.as_text())
    assert (sent.messages, sent.bytes) == traffic


def test_a_loop_hands_its_carry_back_directly():
    def turn(x):
        return lax.fori_loop(0, 3, lambda _, x: x.T, x)

    assert check(turn, GRID, (sample((16, 16)), P(*XY)), out=P(*XY), quick=True).traffic == (6, 384)


def test_the_gradient_of_a_constraint_goes_back_as_directly():
    def swapped(x):
        x = lax.with_sharding_constraint(x, NamedSharding(GRID, P("x", "y")))
        return lax.with_sharding_constraint(x, NamedSharding(GRID, P("y", "x")))

    def both(x):
        y, back = jax.vjp(lambda x: 2 * swapped(x), x)
        return back(y)[0]

    program = sw.jit(both).lower(jax.device_put(sample((16, 16)), NamedSharding(GRID, P(*XY))))
    assert census(program.compile().as_text()).bytes == 256


ZIGZAG = np.stack([np.arange(8), 15 - np.arange(8)], 1).ravel()


@pytest.mark.parametrize(
    ("fun", "rows", "traffic"),
    [
        (lambda a, b: jnp.concatenate([a, b]), 32, (2, 128)),
        (lambda a, b: jnp.concatenate([a[:27], b[:30]]), 32, None),
        (lambda a, b: a.reshape(16, -1, 4)[ZIGZAG].reshape(a.shape), 32, (2, 64)),
        (lambda a, b: jnp.concatenate([a[1:], jnp.ones((1, 4))]), 32, (1, 16)),
    ],
)
def test_concatenations(fun, rows, traffic):
    args = [(sample((rows, 4), seed=seed), ROWS) for seed in range(2)]
    outcome = check(fun, LINE, *args, quick=True)
    assert outcome.traffic == traffic if traffic else outcome.ours.bytes < outcome.stock.bytes


def transposed(fun):
    return lambda x: jax.vjp(fun, x)[1](x)[0]


STRIPED = np.arange(1024).reshape(-1, 8).T.ravel()
SHUFFLED = np.random.default_rng(0).permutation(1024)
ORDERS = {
    "striped": (lambda x: x[STRIPED], (1, 512)),
    "shuffled": (lambda x: x[SHUFFLED], (1, 832)),
    "shuffled, uneven": (lambda x: jnp.pad(x[SHUFFLED[:1001]], (0, 23)), None),
    "single rows": (lambda x: x.reshape(16, -1)[SHUFFLED[SHUFFLED < 16]].ravel(), (2, 512)),
    "gradient": (transposed(lambda x: x.reshape(16, -1)[ZIGZAG].ravel()), (2, 512)),
    "evens, then odds backwards": (lambda x: jnp.concatenate([x[::2], x[::-2]]), (2, 512)),
    "split": (lambda x: jnp.maximum(*jnp.split(x, 2)), (2, 512)),
}


@pytest.mark.parametrize(("fun", "traffic"), ORDERS.values(), ids=ORDERS)
def test_rows_in_a_fixed_order(fun, traffic):
    outcome = check(fun, LINE, (sample((1024,)), ROWS), out=ROWS, quick=True)
    assert outcome.traffic == (traffic or outcome.traffic)
    assert outcome.ours.bytes < outcome.stock.bytes / 2


@pytest.mark.parametrize("dtype", ["bfloat16", "bool", "complex64"])
def test_a_delivery_keeps_every_bit(dtype):
    a, b = (sample((4, 16), dtype, seed) for seed in range(2))
    if dtype != "bool":
        a[0, ::2], b[1, ::3] = -0.0, np.nan
    join, spec = lambda a, b: jnp.concatenate([b, a], 1), P("x", "y")
    outcome = check(join, GRID, (a, spec), (b, spec), out=spec, quick=True)
    assert outcome.ours.kinds == {"collective-permute": 2}


def test_copies_of_a_replicated_array_send_nothing():
    def each(x, w):
        return jnp.concatenate([x] * 8).reshape(8, 4, 8) * w

    args = (sample((4, 8)), P()), (sample((8, 4, 8)), ROWS)
    assert check(each, LINE, *args, out=ROWS, quick=True).traffic == (0, 0)


@pytest.mark.parametrize("out", [P(), None])
def test_a_thin_slice_is_sent_from_its_owners(out):
    x = sample((64, 4))
    x[6:10, 0] = -0.0, np.nan, np.inf, 0.0
    assert check(lambda x: -x[6:11], LINE, (x, ROWS), out=out, quick=True).traffic == (1, 80)


def test_a_product_moves_its_result():
    args = (sample((16, 32), "int32"), P("x")), (sample((32, 16), "int32"), P(None, "y"))
    assert check(jnp.matmul, GRID, *args, out=P("y", "x"), quick=True).traffic == (2, 128)


@pytest.mark.parametrize(("pipeline", "messages"), [("default", 1), ("exact", 2)])
def test_a_contraction_over_two_axes_is_one_sum(pipeline, messages):
    def project(a, b):
        return jnp.einsum("ijk,ij->k", a, b)

    args = (sample((8, 8, 3)), P(*XY)), (sample((8, 8)), P(*XY))
    outcome = check(project, GRID, *args, pipeline=pipeline, tolerance=1e-6, quick=True)
    assert outcome.traffic == (messages, 12 * messages)


def on_grid(spec=P(*XY)):  # noqa: B008
    return jax.device_put(sample((8, 8)), NamedSharding(GRID, spec))


def lies_as(array, spec):
    return array.sharding.is_equivalent_to(NamedSharding(GRID, spec), array.ndim)


def spread(x):
    return jnp.broadcast_to(x.max(0), x.shape)


def test_a_result_comes_back_like_its_argument():
    x = on_grid()
    assert lies_as(jax.jit(spread)(x), P(None, "y"))
    result = sw.jit(spread)(x)
    assert lies_as(result, P(*XY))
    assert_same(result, spread(np.asarray(x)))


def test_a_result_stays_as_the_user_has_it():
    def whole(x):
        return 2 * lax.with_sharding_constraint(x, NamedSharding(GRID, P()))

    assert lies_as(sw.jit(whole)(on_grid()), P())
    update = sw.jit(lambda w, x: w - x.T @ x)
    assert lies_as(update(on_grid(P()), on_grid(P(XY))), P())


def checked(callback, passes_state):
    def step(x, code):
        operands = (code, x) if passes_state else (code,)
        x = lax.cond(code > 0, lambda: jax.pure_callback(callback, x, *operands), lambda: x)
        return x + 1

    return sw.jit(step)


@pytest.mark.parametrize("passes_state", [False, True])
def test_a_callback_in_a_branch_leaves_the_state_sharded(passes_state):
    other, x = sample((8, 8), seed=1), on_grid()
    program = checked(lambda *_: other, passes_state).lower(x, 0).compile()
    for code, want in enumerate([np.asarray(x), other]):
        result = program(x, code)
        assert lies_as(result, P(*XY))
        assert_same(result, want + 1)
    assert (census(program.as_text()).messages > 0) == passes_state


def test_the_error_of_a_callback_reaches_the_caller():
    def fail(code):
        raise ValueError(f"solver failed with {code}")

    with pytest.raises(Exception, match="solver failed with 3"):
        checked(fail, False)(on_grid(), 3).block_until_ready()
    dispatch.runtime_tokens.clear()  # or JAX raises it again at every barrier, and at exit
