"""Making a scatter's false promise show in its result. CPUs ignore promises, and GPUs do not."""

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from fuzz.internals import parse_module


def with_promises_checked(text):
    """The module in which a scatter writes 77 where its indices break a promise, or else None."""
    module = parse_module(text)
    scatters = [op for op in _walk(module.operation) if op.name == "stablehlo.scatter"]
    promising = [op for op in scatters if _is_unique(op) or _is_sorted(op)]
    with module.context, ir.Location.unknown():
        for number, op in enumerate(promising):
            name, result = f"check_promise_{number}", op.results[0]
            helper = ir.Module.parse(_checker(name, op))
            module.body.append(helper.body.operations[0])
            siblings = list(op.block.operations)
            call = ir.Operation.create(
                "func.call",
                [result.type],
                [op.operands[len(op.results)], result],
                {"callee": ir.FlatSymbolRefAttr.get(name)},
                ip=ir.InsertionPoint(siblings[siblings.index(op) + 1]),
            )
            result.replace_all_uses_except(call.result, call)
    return str(module) if promising else None


def _walk(op):
    yield op
    for region in op.regions:
        for block in region:
            for inner in block:
                yield from _walk(inner.operation)


def _says(op, name):
    return name in op.attributes and ir.BoolAttr(op.attributes[name]).value


def _is_unique(op):
    return _says(op, "unique_indices")


def _is_sorted(op):
    """Only a list of single indices has an order that is beyond doubt. A batch is no list."""
    shape = op.operands[len(op.results)].type.shape
    numbers = stablehlo.ScatterDimensionNumbers(op.attributes["scatter_dimension_numbers"])
    is_list = shape[1:] == [1] and shape[0] > 1 and not numbers.input_batching_dims
    return is_list and _says(op, "indices_are_sorted")


def _tensor(shape, element):
    return f"tensor<{''.join(f'{n}x' for n in shape)}{element}>"


def _checker(name, op):
    indices, updates, result = (
        op.operands[len(op.results)].type,
        op.operands[-1].type,
        op.results[0].type,
    )
    counts, ones = _tensor(result.shape, "i32"), _tensor(updates.shape, "i32")
    mask = _tensor(result.shape, "i1")
    order = "%unsorted = stablehlo.constant dense<false> : tensor<i1>"
    if _is_sorted(op):
        n = indices.shape[0]
        part, steps = _tensor((n - 1, 1), indices.element_type), _tensor((n - 1, 1), "i1")
        order = f"""
          %early = stablehlo.slice %at [0:{n - 1}, 0:1] : ({indices}) -> {part}
          %late = stablehlo.slice %at [1:{n}, 0:1] : ({indices}) -> {part}
          %falls = stablehlo.compare LT, %late, %early : ({part}, {part}) -> {steps}
          %no = stablehlo.constant dense<false> : tensor<i1>
          %unsorted = stablehlo.reduce(%falls init: %no) applies stablehlo.or
            across dimensions = [0, 1] : ({steps}, tensor<i1>) -> tensor<i1>"""
    return f"""
      func.func private @{name}(%at: {indices}, %result: {result}) -> {result} {{
        %zeros = stablehlo.constant dense<0> : {counts}
        %ones = stablehlo.constant dense<{int(_is_unique(op))}> : {ones}
        %hits = "stablehlo.scatter"(%zeros, %at, %ones) ({{
          ^bb0(%a: tensor<i32>, %b: tensor<i32>):
            %sum = stablehlo.add %a, %b : tensor<i32>
            stablehlo.return %sum : tensor<i32>
        }}) {{scatter_dimension_numbers = {op.attributes["scatter_dimension_numbers"]}}}
          : ({counts}, {indices}, {ones}) -> {counts}
        %once = stablehlo.constant dense<1> : {counts}
        %repeated = stablehlo.compare GT, %hits, %once : ({counts}, {counts}) -> {mask}
        {order}
        %marker = stablehlo.constant dense<77> : {counts}
        %poison = stablehlo.convert %marker : ({counts}) -> {result}
        %marked = stablehlo.select %repeated, %poison, %result : {mask}, {result}
        %checked = stablehlo.select %unsorted, %poison, %marked : tensor<i1>, {result}
        return %checked : {result}
      }}"""
