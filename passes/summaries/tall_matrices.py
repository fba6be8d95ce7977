"""QR and singular value decompositions of a tall matrix whose rows are sharded.

With n columns, each device keeps the first n rows of its block and replaces the others by their
triangular factor. The 2n rows of all devices form a short matrix `S`, and `A = E @ S` for an `E`
with orthonormal columns, which no device needs more of than its own part:

    block = [ top  ]  =  [ I  0 ] @ [ top ]
            [ rest ]     [ 0  Q ]   [  R  ]

Householder's method pivots on the first n rows and sees only inner products of the others. `E`
changes neither, so `S` has the factors of `A` with the same signs, which a plain TSQR loses.
A wide matrix is shortened as its transpose, and turned back for its singular value decomposition.
"""

import re
from collections.abc import Callable, Sequence

from shardwright.errors import require
from shardwright.ir.builder import Builder
from shardwright.ir.manual import manual_region
from shardwright.ir.mlir import Attribute, Op, Value, ir, stablehlo
from shardwright.ir.ops import ints_attr, is_pure, is_used, text_attr, users
from shardwright.ir.types import Shape, element_type, rank, scalar_type, shape, tensor, with_extent
from shardwright.rewrite.registry import pattern
from shardwright.rewrite.rewriter import Rewriter, is_dead
from shardwright.rewrite.sharded import require_sharded
from shardwright.spmd.device import Device
from shardwright.spmd.index_expr import IndexExpr, window_dim

_CALL, _PAD = "stablehlo.custom_call", "stablehlo.pad"
_FACTORISATION = re.compile(r"(lapack_[sdcz]|(?:cu|hip)solver_)(geqrf|gesdd|gesvdj?)_ffi|Qr")
_EXPANDED_PRODUCT = "ProductOfElementaryHouseholderReflectors"
_LEFT_VECTORS, _RIGHT_VECTORS = 2, 3
"""The results of every library's SVD that hold them."""


@pattern("tall_factorisation_across_shards", _CALL, group="sw-whole-axis", exact=False)
def tall_factorisation_across_shards(op: Op, rw: Rewriter) -> None:
    """Factorise each device's rows of a tall matrix, and gather only the small factors.

    `Q` and `R` have the signs that they have on one device. An SVD may be of a wide matrix too.

    Before: `qr(a)` or `svd(a, full_matrices=False)` with sharded rows, which gathers `a`

    After: `q, r = qr(block)`, the same call on `all_gather(r)`, and `q @` its tall factor
    """
    found = _FACTORISATION.fullmatch(text_attr(op, "call_target_name")) if is_pure(op) else None
    match = require(found, "it is no QR or singular value decomposition")
    *_, height, width = shape(op.operands[0])
    if match[2] in (None, "geqrf"):
        _TallMatrix(op, rw, match[1], is_wide=False).replace_qr()
    else:
        is_wide = width > height
        has_vt = not is_wide or match[2] == "gesdd" or not is_used(op.results[_RIGHT_VECTORS])
        require(has_vt, "this library's right singular vectors are not known to be rows")
        _TallMatrix(op, rw, match[1], is_wide).replace_svd()
    rw.estimate_shardings()


class _TallMatrix:
    def __init__(self, op: Op, rw: Rewriter, library: str | None, is_wide: bool) -> None:
        self._op, self._rw, self._library, self._is_wide = op, rw, library, is_wide
        self._row = row = rank(op.operands[0]) - 2
        self._order = [*range(row), row + is_wide, row + 1 - is_wide]
        *_, self._height, self._width = (shape(op.operands[0])[dim] for dim in self._order)
        require(self._height > 8 * self._width, "the matrix is not tall")
        given = require_sharded(rw, op, op.operands[0])
        given = given.with_dims(given.dims[dim] for dim in self._order)
        self._a = self._turned(op.operands[0])
        require(bool(given.dims[row]), "its rows are not sharded")
        self._axes = given.dims[row] + given.dims[row + 1]
        self._rows = given.with_axes({row: self._axes, row + 1: ()})
        self._device = Device(rw, given.mesh)
        is_tall = self._rows.local_shape(shape(self._a))[row] >= 4 * self._width
        require(is_tall, "the factors would be over half of a block")

    def _turned(self, x: Value) -> Value:
        return self._rw.transpose(x, self._order)

    def replace_qr(self) -> None:
        op, rw, product, n = self._op, self._rw, self._targets()[1], self._width
        readers = list(dict.fromkeys(users(op.results[0])))
        tops = [each for each in readers if self._is_within(each, self._row)]
        # For TPUs, even singular values start from a full QR, of which only `triu(R)[:n]` is read.
        masks = [each for each in readers if self._masks_the_top(each)]
        unread = [each for each in readers if each.name == _PAD and _is_unread(each)]
        products = [each for each in readers if each not in (*tops, *masks, *unread)]
        for each in products:
            is_product = each.name == _CALL and text_attr(each, "call_target_name") == product
            is_own = list(each.operands) == list(op.results)
            require(is_product and is_own, "its reflectors are used as they are")

        def build(blocks: list[Value]) -> list[Value]:
            short, q = self._shorten(blocks[0], n, bool(products))
            packed, scales = self._factorise(short)
            top = rw.slice_dim(packed, self._row, 0, n)
            tall = [] if q is None else [self._lengthen(q, self._basis(packed, scales))]
            return [top, scales, *tall]

        square = with_extent(shape(self._a), self._row, n)
        small = [tensor(square, element_type(self._a)), op.results[1].type]
        top, scales, *tall = self._region(small, bool(products), build)
        for each in products:
            rw.replace_uses(each.result, tall[0])
        self._slice_again(tops, top)
        for mask in masks:
            with rw.before(mask):
                test, fill = (rw.slice_dim(mask.operands[k], self._row, 0, n) for k in (0, 1))
                masked = rw.select(test, fill, top)
            tops += (slices := users(mask.result))
            self._slice_again(slices, masked)
        rw.replace_uses(op.results[1], scales)
        calls = [call for pad in unread for call in users(pad.result)]
        rw.erase_if_dead([op, *masks, *tops, *products, *unread, *calls])

    def replace_svd(self) -> None:
        """`left` holds the long singular vectors: the right ones, if the matrix is wide."""
        op, rw = self._op, self._rw
        left, right = (
            op.results[k] for k in (_LEFT_VECTORS, _RIGHT_VECTORS)[:: -1 if self._is_wide else 1]
        )
        require(not is_used(op.results[0]), "its workspace is used")
        has_left, is_thin = is_used(left), shape(left) == shape(op.operands[0])
        has_signs = has_left or is_used(right)
        columns = [] if is_thin else users(left)
        is_cut = all(self._is_within(each, self._order[-1]) for each in columns)
        require(is_cut, "all its left singular vectors are used")
        kept = [x for x in list(op.results)[1:] if x != left and is_used(x)]

        def build(blocks: list[Value]) -> list[Value]:
            short, q = self._shorten(blocks[0], self._width * has_signs, has_left)
            shapes = [self._resized(x, shape(short)) for x in op.results]
            call = rw.clone_like(op, [self._turned(short)], shapes)
            new = dict(zip(op.results, call.results, strict=True))
            if q is None:
                return [new[x] for x in kept]
            thin = rw.slice_dim(self._turned(new[left]), self._row + 1, 0, self._width)
            return [*(new[x] for x in kept), self._lengthen(q, thin)]

        require(has_left or bool(kept), "it is not read")
        made = self._region([x.type for x in kept], has_left, build)
        made[-1] = self._turned(made[-1]) if has_left else made[-1]
        for old, new in zip([*kept, *[left] * (has_left and is_thin)], made, strict=False):
            rw.replace_uses(old, new)
        self._slice_again(columns, made[-1])
        rw.erase_if_dead([op, *columns])

    def _is_within(self, op: Op, dim: int) -> bool:
        """Whether `op` slices no further along `dim` than the matrix is wide."""
        return op.name == "stablehlo.slice" and ints_attr(op, "limit_indices")[dim] <= self._width

    def _masks_the_top(self, op: Op) -> bool:
        if op.name != "stablehlo.select" or not rank(op.operands[0]):
            return False
        is_last = op.operands[1] != op.operands[2] == self._op.results[0]
        return is_last and all(self._is_within(each, self._row) for each in users(op.result))

    def _slice_again(self, slices: Sequence[Op], source: Value) -> None:
        for each in slices:
            bounds = (ints_attr(each, n) for n in ("start_indices", "limit_indices", "strides"))
            with self._rw.before(each):
                self._rw.replace_uses(each.result, self._rw.slice(source, *bounds))

    def _resized(self, result: Value, short: Shape) -> Shape:
        """A result that is not computed may be a scalar."""
        if rank(result) < self._row:
            return shape(result)
        own = shape(result)[self._row :]
        return (*short[: self._row], *(short[-2] if n == self._height else n for n in own))

    def _region(
        self, small: Sequence[ir.Type], has_tall: bool, build: Callable[[list[Value]], list[Value]]
    ) -> list[Value]:
        batch = self._rows.dims[: self._row]
        outputs = [(t, self._rows.with_dims(batch + ((),) * (t.rank - self._row))) for t in small]
        outputs += [(self._a.type, self._rows)] * has_tall
        return manual_region(self._rw, [(self._a, self._rows)], outputs, build)

    def _shorten(self, block: Value, kept: int, has_basis: bool) -> tuple[Value, Value | None]:
        """The short matrix, and this device's `Q`.

        A NaN would spread to the later columns of `R`, so it is only put back in its own.
        """
        b, row, element = self._rw, self._row, element_type(block)
        rest = b.slice_dim(block, row, kept, shape(block)[row])
        zero, zeros = b.constant(0, element), b.full(shape(rest), 0, element)
        is_finite = _is_finite(b, rest)
        packed, scales = self._factorise(b.select(is_finite, rest, zeros))
        r = b.slice_dim(packed, row, 0, self._width)
        is_upper = b.compare("LE", b.iota(shape(r), row), b.iota(shape(r), row + 1))
        others = b.reduce("add", b.select(is_finite, zeros, rest), zero, [row])
        r = b.select(is_upper, r, b.broadcast(zero, shape(r)))
        first = b.reshape(others, with_extent(shape(r), row, 1))
        r = b.elementwise("add", r, b.pad_dim(first, row, 0, self._width - 1))
        summary = b.concatenate([b.slice_dim(block, row, 0, kept), r], row)
        short = self._device.all_gather(summary, self._axes, row)
        return short, self._basis(packed, scales) if has_basis else None

    def _lengthen(self, q: Value, short: Value) -> Value:
        """This device's rows of `E @ short`."""
        b, row, n = self._rw, self._row, self._width
        me = IndexExpr(b, self._device.shard_index(self._axes))
        top, r = (window_dim(b, short, row, me * (2 * n) + start, n) for start in (0, n))
        batch = list(range(row))
        rest = b.hlo(
            "dot_general",
            [q, r],
            q.type,
            dot_dimension_numbers=stablehlo.DotDimensionNumbers.get(batch, batch, [row + 1], [row]),
            precision_config=ir.ArrayAttr.get([stablehlo.PrecisionAttr.get("HIGHEST")] * 2),
        )
        return b.concatenate([top, rest], row)

    def _targets(self) -> tuple[str, str]:
        if self._library is None:
            return "Qr", _EXPANDED_PRODUCT
        product = "ungqr" if self._library in ("lapack_c", "lapack_z") else "orgqr"
        return f"{self._library}geqrf_ffi", f"{self._library}{product}_ffi"

    def _factorise(self, x: Value) -> list[Value]:
        """`R` and the reflectors in one matrix, and the reflectors' scales."""
        scales = tensor((*shape(x)[: self._row], self._width), element_type(x))
        return self._call(self._targets()[0], [x], [x.type, scales])

    def _basis(self, packed: Value, scales: Value) -> Value:
        return self._call(self._targets()[1], [packed, scales], [packed.type])[0]

    def _call(self, name: str, operands: list[Value], types: list[ir.Type]) -> list[Value]:
        attributes = {"call_target_name": ir.StringAttr.get(name)}
        if self._library is not None:
            attributes |= {
                "api_version": ir.IntegerAttr.get(ir.IntegerType.get_signless(32), 4),
                "backend_config": ir.DictAttr.get({}),
                "operand_layouts": self._layouts([x.type for x in operands]),
                "result_layouts": self._layouts(types),
            }
        return list(self._rw.create(_CALL, operands, types, attributes).results)

    def _layouts(self, types: Sequence[ir.Type]) -> Attribute:
        """The libraries take matrices by columns."""
        orders = ([*range(self._row, t.rank), *reversed(range(self._row))] for t in types)
        spelled = (f"dense<{order}> : tensor<{len(order)}xindex>" for order in orders)
        return ir.Attribute.parse(f"[{', '.join(spelled)}]")


def _is_unread(op: Op) -> bool:
    return all(map(is_dead, users(op.result)))


def _is_finite(b: Builder, x: Value) -> Value:
    if isinstance(element := element_type(x), ir.ComplexType):
        parts = (
            b.hlo(name, [x], tensor(shape(x), element.element_type)) for name in ("real", "imag")
        )
        return b.elementwise("and", *(_is_finite(b, part) for part in parts))
    return b.hlo("is_finite", [x], tensor(shape(x), scalar_type("i1")))
