"""The driver, the rewriter, `sw-if-profitable` and the analysis of shardings."""

import pickle

import numpy as np
import pytest

import shardwright as sw
from shardwright.analysis.shardings import propagate_shardings
from shardwright.extend import Decline, module_pass, pattern, producer, require, shape, users, walk
from shardwright.ir.locations import positions
from shardwright.ir.modules import module_text, parse_module
from shardwright.ir.sharding import sharding_attr
from shardwright.rewrite.inputs import read_program
from shardwright.rewrite.pipeline import run_pipeline
from shardwright.rewrite.run import Run
from support.modules import SHARDED, SLICES

MESH = 'sdy.mesh @mesh = <["x"=2, "y"=4]>'


def rewritten(text, pipeline):
    run = Run(read_program(text, "in").module, explain=True)
    run_pipeline(run, pipeline)
    return run


def renaming(name, old, new):
    @pattern(name, f"stablehlo.{old}")
    def rename(op, rw):
        rw.replace(op, rw.elementwise(new, *op.operands))


def only(run, name):
    (found,) = [op for op in walk(run.module.operation) if op.name == name]
    return found


def test_a_cycle_names_its_patterns_and_no_others():
    renaming("there", "negate", "abs")
    renaming("back", "abs", "negate")
    renaming("bystander", "add", "multiply")
    with pytest.raises(sw.CycleError, match="pass 'sw-apply' failed") as caught:
        rewritten(SHARDED, "sw-apply{patterns=there;back;bystander}")
    assert caught.value.patterns == ("back", "there")
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_a_pattern_is_tried_only_once_the_operation_that_it_needs_is_there():
    tried = []
    pattern("needy", "func.return", needs="stablehlo.cosine")(lambda op, rw: tried.append(op.name))
    renaming("bringer", "negate", "cosine")
    rewritten(SHARDED, "sw-apply{patterns=needy}")
    assert not tried
    rewritten(SHARDED, "sw-apply{patterns=needy;bringer}")
    assert tried == ["func.return"]


def test_a_plugins_pass_is_not_trusted_for_its_name():
    @module_pass("sw-mine")
    def mine(run, options):
        run.obstacle()

    assert not rewritten(SHARDED, "sw-mine").is_unobstructed


def test_endless_growth_is_a_cycle():
    @pattern("grow", "stablehlo.negate")
    def grow(op, rw):
        rw.replace(op, rw.elementwise("negate", rw.elementwise("abs", *op.operands)))

    with pytest.raises(sw.CycleError, match="grow"):
        rewritten(SHARDED, "sw-apply{patterns=grow}")


def test_a_cycle_that_propagates_at_each_turn_ends_after_few_propagations():
    revisions = set()

    @pattern("grow", "stablehlo.negate")
    def grow(op, rw):
        rw.sharding(op.result)
        revisions.add(rw.run.revision)
        rw.replace(op, rw.elementwise("abs", rw.elementwise("negate", *op.operands)))

    with pytest.raises(sw.CycleError, match="grow"):
        rewritten(SHARDED, "sw-apply{patterns=grow}")
    assert 50 < len(revisions) < 100


def test_require_declines_on_any_false_but_not_on_a_zero():
    assert require(0, "no dimension") == 0
    for found in (None, False, np.zeros(2).any()):
        with pytest.raises(Decline, match="nothing is set"):
            require(found, "nothing is set")


def test_a_chain_of_rewrites_may_propagate_once_for_each_operation():
    @pattern("in_turn", "stablehlo.negate")
    def in_turn(op, rw):
        require(not producer(op.operands[0], "stablehlo.negate"), "its turn has not come")
        rw.sharding(op.operands[0])
        rw.replace(op, rw.elementwise("abs", *op.operands))
        rw.run.known_shardings.invalidate([*rw.run.known_shardings])

    steps = "".join(f"%x{i + 1} = stablehlo.negate %x{i} : tensor<8xf32>\n" for i in range(120))
    text = f"""{MESH} func.func @main(%x0: tensor<8xf32>) -> tensor<8xf32> {{
        {steps} return %x120 : tensor<8xf32> }}"""
    run = rewritten(text, "sw-apply{patterns=in_turn}")
    assert run.statistics["in_turn"] == 120 <= run.revision


def test_a_pattern_that_keeps_asking_for_the_sharding_of_what_it_built_ends():
    @pattern("curious", "stablehlo.negate")
    def curious(op, rw):
        rw.sharding(op.result)
        rw.sharding(rw.elementwise("abs", op.result))

    run = rewritten(SHARDED, "sw-apply{patterns=curious}")
    assert [refusal.reason for refusal in run.refusals] == ["the sharding it needs is not known"]


def test_a_new_value_has_its_sharding_after_another_propagation():
    seen = []

    @pattern("split", "stablehlo.negate")
    def split(op, rw):
        rw.sharding(op.result)
        rw.replace(op, rw.elementwise("sine", rw.elementwise("abs", *op.operands)))

    @pattern("look", "stablehlo.abs")
    def look(op, rw):
        seen.append(rw.sharding(op.result).local_shape((8, 8)))

    rewritten(SHARDED, "sw-apply{patterns=split;look}")
    assert seen == [(2, 4)]


def test_what_was_built_before_a_refusal_is_erased():
    @pattern("hesitant", "stablehlo.negate")
    def hesitant(op, rw):
        total = rw.reduce("add", op.operands[0], rw.constant(0, op.result.type.element_type), [0])
        rw.while_loop([total], lambda _: rw.constant(True), lambda carried: carried)
        raise Decline("on second thought")

    run = rewritten(SHARDED, "sw-apply{patterns=hesitant}")
    assert module_text(run.module) == module_text(parse_module(SHARDED))
    (refusal,) = run.refusals
    assert (refusal.reason, str(refusal.positions[0])) == ("on second thought", "in:6:10")


def test_declining_after_a_change_is_an_error():
    @pattern("fickle", "stablehlo.negate")
    def fickle(op, rw):
        rw.replace(op, op.operands[0])
        raise Decline("too late")

    with pytest.raises(sw.PassError, match=r"'fickle'.* declined after a change"):
        rewritten(SHARDED, "sw-apply{patterns=fickle}")


def test_the_last_user_of_a_value_is_tried_again():
    text = """func.func @main(%x: tensor<f32>) -> (tensor<f32>, tensor<f32>) {
      %0 = stablehlo.negate %x : tensor<f32>
      %1 = stablehlo.sine %0 : tensor<f32>
      %2 = stablehlo.cosine %0 : tensor<f32>
      return %1, %2 : tensor<f32>, tensor<f32>
    }"""

    @pattern("skip", ["stablehlo.sine", "stablehlo.cosine"])
    def skip(op, rw):
        inner = require(producer(op.operands[0], "stablehlo.negate"), "no negation")
        require(op.name.endswith("cosine") or len(users(inner.result)) == 1, "it is shared")
        rw.replace(op, rw.elementwise(op.name.partition(".")[2], *inner.operands))

    assert rewritten(text, "sw-apply{patterns=skip}").statistics["skip"] == 2


def test_locations_survive_inlining_and_rewriting():
    caller = """func.func @main(%x: tensor<16xf32>) -> tensor<2xf32> {
      %0 = call @inner(%x) : (tensor<16xf32>) -> tensor<2xf32> loc("model.py":40:4)
      return %0 : tensor<2xf32>
    }"""
    text = SLICES.replace("@main", "private @inner") + caller
    run = rewritten(text, "sw-inline,sw-apply{patterns=slice_slice}")
    merged = only(run, "stablehlo.slice")
    assert list(map(str, positions(merged.location))) == ["in:3:8", "model.py:40:4"]


def test_rewrites_are_undone_unless_one_gains():
    renaming("prepare", "negate", "abs")
    module_pass("gain")(lambda run, options: setattr(run, "gains", run.gains + 1))
    undone = rewritten(SHARDED, "gain,sw-if-profitable(sw-apply{patterns=prepare},strip-debuginfo)")
    original = read_program(SHARDED, "in").module
    assert module_text(undone.module, locations=True) == module_text(original, locations=True)
    assert [r.reason for r in undone.refusals] == ["no rewrite reduced communication"]
    kept = rewritten(SHARDED, "sw-if-profitable(sw-apply{patterns=prepare},gain)")
    assert "stablehlo.abs" in module_text(kept.module)


@pytest.mark.parametrize(
    ("text", "reason"),
    [(SLICES, "no Shardy mesh"), (SHARDED.replace("8x8", "?x8"), "dynamic shapes")],
)
def test_what_cannot_be_improved_is_not_touched(text, reason):
    run = rewritten(text, "default")
    assert module_text(run.module) == module_text(parse_module(text))
    assert reason in run.refusals[-1].reason


def test_a_pass_is_verified_even_if_it_asks_for_shardings_afterwards():
    @module_pass("breaks")
    def breaks(run, options):
        run.changed()
        run.shardings()
        only(run, "stablehlo.add").move_before(only(run, "stablehlo.negate"))

    with pytest.raises(sw.PassError, match="'breaks' failed: it left invalid IR: in:7:10"):
        rewritten(SHARDED, "breaks")


def chosen(body, sharding='<@mesh, [{"y"}, {"x"}]>', extra=""):
    """The shardings of the values that `body` computes from `%x`, by operation."""
    module = parse_module(f"""{MESH}
    func.func @main(%x: tensor<8x8xf32> {{sdy.sharding = #sdy.sharding{sharding}}}{extra})
        -> tensor<8x8xf32> {{
      {body}
      return %r : tensor<8x8xf32>
    }}""")
    before = module_text(module)
    with module.context, module.operation.location:
        found = propagate_shardings(module)
        spelled = {
            op.name.partition(".")[2]: found[op.results[0]]
            and str(sharding_attr(found[op.results[0]]))
            for op in walk(module.operation)
            if len(op.results) and shape(op.results[0])
        }
    assert module_text(module) == before
    return {name: text and text.removeprefix("#sdy.sharding") for name, text in spelled.items()}


def test_shardings_flow_through_transposes_and_loops():
    found = chosen("""
      %t = stablehlo.transpose %x, dims = [1, 0] : (tensor<8x8xf32>) -> tensor<8x8xf32>
      %r = stablehlo.while(%c = %t) : tensor<8x8xf32> cond {
        %p = stablehlo.constant dense<true> : tensor<i1>
        stablehlo.return %p : tensor<i1>
      } do {
        %n = stablehlo.negate %c : tensor<8x8xf32>
        stablehlo.return %n : tensor<8x8xf32>
      }""")
    assert found == dict.fromkeys(["transpose", "while", "negate"], '<@mesh, [{"x"}, {"y"}]>')


def test_shardings_obey_constraints():
    found = chosen("""%c = sdy.sharding_constraint %x <@mesh, [{}, {"x", "y"}]> : tensor<8x8xf32>
      %r = stablehlo.sine %c : tensor<8x8xf32>""")
    assert found["sharding_constraint"] == found["sine"] == '<@mesh, [{}, {"x", "y"}]>'


def test_shardings_have_sub_axes_and_stop_at_unknown_operations():
    found = chosen("""%a = stablehlo.reshape %x : (tensor<8x8xf32>) -> tensor<2x4x8xf32>
      %r = "toy.op"(%a) : (tensor<2x4x8xf32>) -> tensor<8x8xf32>""")
    assert found == {"reshape": '<@mesh, [{"y":(1)2}, {"y":(2)2}, {"x"}]>', "op": None}


def test_a_mesh_that_is_written_in_place_is_not_given_a_name_that_the_module_lacks():
    sharding = '<mesh<["z"=8]>, [{"z"}, {}]>'
    assert chosen("%r = stablehlo.sine %x : tensor<8x8xf32>", sharding) == {"sine": sharding}


def test_with_dynamic_shapes_nothing_is_known_to_be_sharded():
    body = """%d = stablehlo.abs %y : tensor<?xf32>
      %r = stablehlo.sine %x : tensor<8x8xf32>"""
    assert chosen(body, extra=", %y: tensor<?xf32>")["sine"] is None
