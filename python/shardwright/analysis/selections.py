"""Operations whose every element is one of their operands', picked at run time."""

from shardwright.analysis.spans import Place, Spans, spans_of
from shardwright.ir.mlir import Op, Value
from shardwright.ir.ops import body, int_attr, ints_attr, producer, terminator
from shardwright.ir.types import element_type, is_bool, rank, shape

_EXTREMES, _LOGICAL = ("stablehlo.maximum", "stablehlo.minimum"), ("stablehlo.and", "stablehlo.or")


def candidates(op: Op, value: Value, spans: Spans) -> list[Place]:
    """Where the elements of the boxes may be picked from. An `argmax` picks from an iota."""
    number = list(op.results).index(value)
    match op.name:
        case "stablehlo.gather":
            return [(op.operands[0], spans_of(shape(op.operands[0]), {}))]
        case "stablehlo.sort":
            along = int_attr(op, "dimension") % rank(value)
            kept = {dim: span for dim, span in enumerate(spans) if dim != along}
            return [(op.operands[number], spans_of(shape(value), kept))]
        case "stablehlo.case" | "stablehlo.if":
            ends = (terminator(body(op, region)) for region in range(len(op.regions)))
            return [(end.operands[number], spans) for end in ends]
        case "stablehlo.reduce":
            pair = list(body(op).arguments)[number :: len(op.results)]
            if _is_either(terminator(body(op)).operands[number], pair):
                x, initial = list(op.operands)[number :: len(op.results)]
                rows = (dim for dim in range(rank(x)) if dim not in ints_attr(op, "dimensions"))
                return [(x, spans_of(shape(x), dict(zip(rows, spans, strict=True)))), (initial, ())]
    return []


def _is_either(value: Value, pair: list[Value]) -> bool:
    picking = (*_EXTREMES, *_LOGICAL * is_bool(element_type(value)), "stablehlo.select")
    op = producer(value, *picking)
    return op is not None and all(x in pair for x in list(op.operands)[-2:])
