"""Removing what Enzyme-JAX's pipelines may leave in a module, and XLA does not take."""

from shardwright.errors import Error
from shardwright.ir.builder import Builder
from shardwright.ir.mlir import Attribute, Op, Value, ir
from shardwright.ir.ops import is_used, walk
from shardwright.ir.sharding import annotated_sharding
from shardwright.ir.types import is_static_tensor
from shardwright.rewrite.pipeline import run_pipeline
from shardwright.rewrite.run import Run

# XLA drops unchanged or unused results of these, but not their shardings, and then aborts.
_LOSING_RESULTS = frozenset(
    f"stablehlo.{name}" for name in "while case if sort reduce optimization_barrier".split()
)


def lower_for_xla(run: Run) -> None:
    """Lower `enzymexla` operations, and turn what propagation left into constraints."""
    has_enzyme_ops = False
    with run.module.context:
        for op in walk(run.module.operation):
            name = op.name
            has_enzyme_ops |= name.startswith("enzymexla.")
            if name == "sdy.reshard":
                run.changed()
                _constrain(op, op.result, op.attributes["sharding"])
                op.result.replace_all_uses_with(op.operands[0])
                op.erase()
            elif name in _LOSING_RESULTS and len(op.results) > 1:
                _move_shardings_to_results(run, op)
    if has_enzyme_ops:
        run_pipeline(run, "sw-lower-enzymexla")


def make_compilable(run: Run) -> None:
    """`lower_for_xla`, then refuse what is left of Enzyme's dialects, on which XLA crashes."""
    lower_for_xla(run)
    for op in walk(run.module.operation):
        if op.name.startswith(("enzyme.", "enzymexla.")):
            raise Error(f"XLA cannot compile '{op.name}': add the Enzyme-JAX pass that lowers it")


def _move_shardings_to_results(run: Run, op: Op) -> None:
    if "sdy.sharding" in op.attributes:
        run.changed()
        for result in op.results:
            if is_used(result) and is_static_tensor(result):
                _constrain(op, result, annotated_sharding(result))
        del op.attributes["sdy.sharding"]


def _constrain(op: Op, result: Value, sharding: Attribute) -> None:
    """Have the users of a result of `op` read it through a constraint."""
    builder = Builder(ir.InsertionPoint.after(op), op.location)
    constrained = builder.constrain_to(result, sharding)
    result.replace_all_uses_except(constrained, constrained.owner.operation)
