"""Products whose operands lie in place, and whose result XLA then moves badly."""

from shardwright.errors import require
from shardwright.ir.mlir import Op, Value, stablehlo
from shardwright.ir.sharding import Sharding, read_meshes, replicated
from shardwright.ir.types import rank
from shardwright.ops.choices import Pricer, reshards
from shardwright.ops.factors import REDUCTION
from shardwright.ops.registry import known_factors, rules
from shardwright.ops.rule import Target
from shardwright.passes.reshards.direct import NAME, has_several_axes, is_roundabout
from shardwright.rewrite.registry import pattern
from shardwright.rewrite.rewriter import Rewriter
from shardwright.rewrite.sharded import require_sharded
from shardwright.spmd.lowering import Given, Lowering, kernel_region
from shardwright.spmd.repeats import Repeats
from shardwright.spmd.reshard import reshard

_DOT = "stablehlo.dot_general"


@pattern("product_then_reshard", _DOT, group=NAME)
def product_then_reshard(op: Op, rw: Rewriter) -> None:
    """Multiply the blocks where they lie, and move the result rather than the operands.

    Before: `a[i@x, k] @ b[k, j@y]`, wanted as `[i@y, j@x]`, for which XLA moves both operands

    After: the local product `[i@x, j@y]`, and a region that delivers its tiles
    """
    given = _shardings(op, rw)
    best, machine, end = _cheapest(op, rw, given), rw.run.machine, given(op.result)
    require(not best.transfers, "it contracts a sharded dimension")
    [start] = best.results
    require(is_roundabout(op.result, start, end, machine), "XLA moves its result as well")
    [product] = rw.clone_like(op, list(op.operands), [op.result.type.shape]).results
    moved = reshard(product, start, end, machine.bandwidths)
    rw.replace(op, *kernel_region(rw, moved, [product.type]))


@pattern("contract_over_all_axes", _DOT, group=NAME, exact=False)
def contract_over_all_axes(op: Op, rw: Rewriter) -> None:
    """Sum a product over several sharded dimensions in one message.

    Before: `einsum("ijk,ij->k", a, b)` on `[i@x, j@y]`, with an all-reduce for each axis

    After: the product of the blocks, and one `all_reduce` over both axes
    """
    numbers = stablehlo.DotDimensionNumbers(op.attributes["dot_dimension_numbers"])
    require(len(numbers.lhs_contracting_dimensions) > 1, "it contracts fewer than two dimensions")
    given = _shardings(op, rw)
    best = _cheapest(op, rw, given)
    summed = (f.operands[0] or 0 for f in known_factors(op) if f.kind is REDUCTION)
    count = sum(bool(best.operands[0].sharding.dims[dim]) for dim in summed)
    require(count > 1, "it contracts fewer than two sharded dimensions")
    require(best.results == (given(op.result),), "its sum is wanted in another sharding")
    rw.replace(op, *kernel_region(rw, best, [op.result.type]))


def _shardings(op: Op, rw: Rewriter) -> Given:
    meshes = read_meshes(rw.run.module).values()
    require(any(map(has_several_axes, meshes)), "the mesh has one axis")
    mesh = require_sharded(rw, op, *op.operands).mesh

    def given(value: Value) -> Sharding:
        sharding = rw.sharding(value)
        return sharding if sharding and sharding.axes else replicated(mesh, rank(value))

    return given


def _cheapest(op: Op, rw: Rewriter, given: Given) -> Lowering:
    """Declines unless that takes the operands as they lie."""
    rule, machine = rules()[_DOT], rw.run.machine
    options = [each for each in rule.lowerings(op, given) if each.is_stock]
    moves = "an operand has to move"

    def is_in_place(lowering: Lowering) -> bool:
        return all(moved.value == op.result for moved in reshards(op, lowering, given))

    require(any(map(is_in_place, options)), moves)
    target = Target(mesh=given(op.result).mesh, machine=machine, exact=False)
    pricer = Pricer(target, Repeats(machine), [*op.operands, op.result])
    best = min(options, key=lambda each: pricer.alone(op, rule, each, given))
    require(is_in_place(best), moves)
    return best
