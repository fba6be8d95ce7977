"""Every claim of every rule, executed against the unsharded operation.

Each claim is built beside the sample's own, so one compilation checks them all.
"""

import contextlib
import functools
from collections import Counter

import jax
import pytest

from ops.samples import SAMPLES
from ops.samples.arrays import N
from shardwright.errors import Decline
from shardwright.ir.builder import Builder
from shardwright.ir.mlir import ir
from shardwright.ir.modules import module_text, parse_module
from shardwright.ir.ops import body, functions, operations, terminator, walk
from shardwright.ir.sharding import read_meshes, replicated
from shardwright.ir.types import element_type, rank, shape, size_in_bytes, with_extent
from shardwright.ops.choices import all_lowerings
from shardwright.ops.factors import PARALLEL, same_dims, shardings_of
from shardwright.ops.linearity import start_operand
from shardwright.ops.movement import Shift
from shardwright.ops.registry import named_lowerings, rule_for, rules
from shardwright.ops.rule import Target
from shardwright.passes.partition import strategy
from shardwright.passes.partition.legality import Legality
from shardwright.passes.partition.region import build_region
from shardwright.passes.partition.sharding_search import Assignment, Output
from shardwright.rewrite.pipeline import run_pipeline
from shardwright.rewrite.run import Run
from shardwright.spmd.lowering import kernel_region
from shardwright.spmd.machines import machine_for
from shardwright.spmd.monoid import MAX, SUM
from support.execute import Executable
from support.programs import assert_same, mesh_of, sample

COLLECTIVES = {
    f"stablehlo.{kind.replace('-', '_')}": kind
    for kind in "all-gather all-reduce all-to-all collective-permute reduce-scatter".split()
}
CASES = [
    pytest.param(name, number, size, id=f"{name}{number}-{size}")
    for name, samples in SAMPLES.items()
    for number in range(len(samples))
    for size in (8, 10)
]


class Bench:
    """A sample's module, to which other ways of computing its operation's results are added."""

    def __init__(self, name, number, size):
        fun, *arrays = SAMPLES[name][number]
        self.arrays = [([size if n == N else n for n in dims], dtype) for dims, dtype in arrays]
        platform = "tpu" if name == "MatrixBatch" else "cpu"  # for CPUs, JAX calls LAPACK
        whole = jax.NamedSharding(mesh_of(x=2, y=4), jax.P())
        arguments = [jax.ShapeDtypeStruct(*each, sharding=whole) for each in self.arrays]
        with jax.set_mesh(whole.mesh):
            traced = jax.jit(fun, keep_unused=True).trace(*arguments)
            run = Run(parse_module(traced.lower(lowering_platforms=(platform,)).as_text()))
        run_pipeline(run, "sw-inline")
        self.module, self.main = run.module, functions(run.module)["main"]
        [self.mesh] = [mesh for mesh in read_meshes(run.module).values() if mesh.size > 1]
        self.op = [op for op in operations(body(self.main)) if is_of(op, name)][-1]
        self.rule, self.builder, self.claims = rule_for(self.op), Builder(), {}
        self.builder.move_before(terminator(body(self.main)))
        self.types = [result.type for result in self.op.results]

    def split_factors(self):
        """A factor's first index, and all the others, are computed apart."""
        op, b = self.op, self.builder
        for factor in self.rule.factors(op):
            start = start_operand(op)
            is_neutral = start is None or (
                factor.monoid and factor.monoid.is_identity(op.operands[start])
            )
            is_read = any(dim is not None for dim in factor.operands)
            if (
                factor.size < 2
                or not is_read
                or not (factor.kind is PARALLEL or (factor.monoid and is_neutral))
            ):
                continue
            parts = [self._part(factor, *bounds) for bounds in ((0, 1), (1, factor.size))]
            self.claims[factor] = [
                b.concatenate(pair, dim)
                if dim is not None
                else factor.monoid.combine(b, *pair)
                if factor.monoid
                else pair[0]
                for dim, *pair in zip(factor.results, *parts, strict=True)
            ]

    def _part(self, factor, lo, hi):
        def scaled(value, dim, index):
            return shape(value)[dim] // factor.size * index

        operands = [
            x
            if dim is None
            else self.builder.slice_dim(x, dim, scaled(x, dim, lo), scaled(x, dim, hi))
            for x, dim in zip(self.op.operands, factor.operands, strict=True)
        ]
        shapes = [
            shape(x) if dim is None else with_extent(shape(x), dim, scaled(x, dim, hi - lo))
            for x, dim in zip(self.op.results, factor.results, strict=True)
        ]
        return self.rule.build(
            self.builder, self.op, operands, shapes, [factor] * (factor.kind is PARALLEL)
        )

    def split_linear_operands(self):
        """Alternate elements are dealt to two parts, and the results for those combined."""
        op, b = self.op, self.builder
        for monoid in (SUM, MAX):
            for places in {
                self.rule.linear_operands(op, k, monoid) for k in range(len(op.operands))
            } - {()}:
                parts = [list(op.operands), list(op.operands)]
                for k in places:
                    x, dims = op.operands[k], shape(op.operands[k])
                    row = b.iota(dims, 0)
                    is_odd = b.convert(
                        b.elementwise("and", row, b.full(dims, 1, element_type(row))),
                        ir.IntegerType.get_signless(1),
                    )
                    nothing = monoid.full(b, dims, element_type(x))
                    parts[0][k], parts[1][k] = (
                        b.select(is_odd, x, nothing),
                        b.select(is_odd, nothing, x),
                    )
                results = (b.clone_like(op, part, [shape(op.result)]).result for part in parts)
                self.claims[monoid, places] = [monoid.combine(b, *results)]

    def shardings(self):
        """Each dimension of the first value split in turn, and two at once. Others follow it."""
        values, (x, y) = [*self.op.operands, *self.op.results], self.mesh.axes
        last = rank(values[0]) - 1
        for split in [*({dim: (y,)} for dim in range(last + 1)), {0: (y,), last: (x,)}]:
            factors = [
                (f, split[f.dims[0]]) for f in self.rule.factors(self.op) if f.dims[0] in split
            ]
            found = dict(zip(values, shardings_of(self.op, self.mesh, factors), strict=True))
            found[values[0]] = replicated(self.mesh, last + 1).with_axes(split)
            yield functools.partial(self._given, found)

    def _given(self, found, value):
        """What an operand is made from lies as the first operand does."""
        first = next(iter(found.values()))
        return found.get(value) or (
            first if rank(value) == len(first.dims) else replicated(self.mesh, rank(value))
        )

    def run_lowerings(self):
        for given in self.shardings():
            for lowering in all_lowerings(self.op, self.rule, given, None):
                key = lowering.name, lowering.operands, lowering.results, lowering.transfers
                if key not in self.claims:
                    self.claims[key] = (
                        self._kernel(lowering) if lowering.emit else self._mapped(lowering)
                    )

    def _kernel(self, lowering):
        before = self._collectives()
        made = kernel_region(self.builder, lowering, self.types)
        declared = Counter((transfer.kind, transfer.bytes) for transfer in lowering.transfers)
        assert self._collectives() - before == declared
        return made

    def _collectives(self):
        sent = (op for op in walk(self.main) if op.name in COLLECTIVES)
        return Counter((COLLECTIVES[op.name], size_in_bytes(op.result)) for op in sent)

    def _mapped(self, lowering):
        """Through the halo planner, which must take it whatever XLA would send."""
        shardings = {need.value: need.sharding for need in lowering.operands}
        shardings.update(zip(self.op.results, lowering.results, strict=True))
        target = Target(mesh=self.mesh, machine=machine_for("cpu"), exact=False)
        legality = Legality(target, shardings, lambda op: None)
        outputs = [Output(result, False) for result in self.op.results]
        roles = {self.op: legality.role(self.op)}
        if isinstance(self.rule, Shift):  # its role comes by a shortcut
            assert roles[self.op] == legality._cheapest(self.op, self.rule)
        planned = strategy.best_strategy(
            legality, roles, outputs, Assignment(legality), forced=True
        )
        return build_region(self.builder, planned, self.types)

    def compiled(self, results):
        """The module as it stands, made to return `results`."""
        block = body(self.main)
        terminator(block).erase()
        with self.builder.inside(block):
            end = self.builder.create("func.return", results, [])
        self.builder.move_before(end)
        types = [x.type for x in block.arguments], [x.type for x in results]
        self.main.attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get(*types))
        if "res_attrs" in self.main.attributes:
            del self.main.attributes["res_attrs"]
        return Executable(module_text(self.module), quick=True)

    def check(self, unsharded):
        program = self.compiled([value for made in self.claims.values() for value in made])
        for seed in range(4):
            inputs = [sample(*each, seed=[seed, k]) for k, each in enumerate(program.arguments)]
            want, got = unsharded(*inputs), iter(program(*inputs))
            for claim in self.claims:
                with naming(claim):
                    assert_same([next(got) for _ in want], want, 1e-5)


@contextlib.contextmanager
def naming(claim):
    try:
        yield
    except AssertionError as error:
        error.add_note(f"The claim: {claim}")
        raise


def is_of(op, name):
    return type(rule_for(op)).__name__ == name


@pytest.mark.parametrize(("name", "number", "size"), CASES)
@pytest.mark.slow
def test_rule(name, number, size):
    bench = Bench(name, number, size)
    with bench.module.context, ir.Location.unknown():
        unsharded = bench.compiled(list(bench.op.results))
        if size == 10:
            bench.split_factors()
            bench.split_linear_operands()
        bench.run_lowerings()
        assert bench.claims
        bench.check(unsharded)


def test_every_rule_has_a_sample():
    assert {type(rule).__name__ for rule in rules().values()} == set(SAMPLES)


def test_every_named_lowering_is_offered_for_a_sample():
    offered = {"fft_per_shard"} if jax.__version_info__ >= (0, 12) else set()
    for named in named_lowerings():
        kind = type(rules()[named.roots[0]]).__name__
        for bench in (Bench(kind, number, 8) for number in range(len(SAMPLES[kind]))):
            with bench.module.context:
                for given in bench.shardings():
                    with contextlib.suppress(Decline):
                        offered.update(
                            lowering.name for lowering in named.lowerings(bench.op, given, None)
                        )
    assert offered == {named.name for named in named_lowerings()}


def test_the_validator_catches_a_wrong_factor(monkeypatch):
    monkeypatch.setattr(type(rules()["stablehlo.sort"]), "factors", lambda _, op: same_dims(op))
    with pytest.raises(AssertionError):
        test_rule("Sort", 0, 10)
