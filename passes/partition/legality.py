"""Which operations can join a region, and why the others cannot."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from shardwright.errors import Decline, require
from shardwright.ir.mlir import Op, Value, ir
from shardwright.ir.ops import (
    CONTROL_FLOW,
    body,
    captured_values,
    has_attr,
    inputs_of,
    operations,
    terminator,
)
from shardwright.ir.sharding import Sharding, replicated, shard_count
from shardwright.ir.types import element_type, is_static_tensor, rank, shape
from shardwright.memo import Memo
from shardwright.ops.choices import (
    Pricer,
    all_lowerings,
    is_generated,
    looked_through,
    mapped_lowering,
    must_move,
    needless_reshards,
    reshards,
)
from shardwright.ops.elementwise import Elementwise
from shardwright.ops.factors import SHIFTED, is_mapped
from shardwright.ops.fft import FFT
from shardwright.ops.movement import Shift
from shardwright.ops.registry import rule_for
from shardwright.ops.rule import OpRule, Target, needs_of
from shardwright.spmd.lowering import Lowering
from shardwright.spmd.repeats import Repeats


@dataclass(frozen=True, kw_only=True)
class Role:
    """How an operation would join a region, on the shardings that Shardy chooses."""

    rule: OpRule | None = None
    """None for control flow."""
    lowering: Lowering | None = None
    """Our cheapest. None if it is mapped, and its operands lie as its result does."""
    stock: Lowering | None = None
    """XLA's, unless `lowering` is None."""
    shifts: bool = False
    """Whether it reads along a sharded dimension."""
    gains: bool = False
    """Whether our lowering is cheaper than XLA's, or one would spare the work on an operand."""
    moves_blocks: bool = False
    """Whether it needs a reshard, or a kernel that takes its operands as whole blocks."""
    may_relayout: bool = False
    """Whether other shardings could spare it a reshard, a message or work."""
    inner: Mapping[Op, "Role"] = field(default_factory=dict)
    """For control flow, the roles in its blocks. The four flags above tell of any of them."""

    @property
    def is_anchor(self) -> bool:
        """Whether it makes a region worth planning."""
        return self.shifts or self.gains

    @property
    def is_mapped(self) -> bool:
        """Whether it can be computed again, on any box, with no message of its own."""
        is_kernel = self.lowering is not None and self.lowering.emit is not None
        return self.rule is not None and not is_kernel and not self.moves_blocks


@functools.cache
def _plain_role(rule: OpRule) -> Role:
    return Role(rule=rule)


class Legality:
    """Judges operations on one mesh. `obstacle` gives the reason to leave one alone, if any."""

    def __init__(
        self,
        target: Target,
        shardings: Mapping[Value, Sharding | None],
        obstacle: Callable[[Op], str | None],
    ) -> None:
        self.target = target
        self.repeats = Repeats(target.machine)
        self._shardings = shardings
        self._obstacle = obstacle
        self._fit_types: dict[ir.Type, bool] = {}
        self._replicated = Memo(functools.partial(replicated, target.mesh))

    def sharding(self, value: Value) -> Sharding:
        return self._shardings.get(value) or self._replicated[rank(value)]

    def is_split(self, value: Value) -> bool:
        sharding = self._shardings.get(value)
        return sharding is not None and any(sharding.dims)

    def role(self, op: Op) -> Role:
        """Raises `Decline` with the reason if `op` cannot join."""
        operands, results = list(op.operands), list(op.results)
        for value in operands + results:
            self._check_value(value)
        rule = rule_for(op)
        if rule is not None and len(results) == 1 and is_generated(results[0]):
            return _plain_role(rule)
        self._check_obstacles(op)
        if op.name in CONTROL_FLOW:
            return self._control_flow(op)
        if rule is None or not results:
            raise Decline("the partitioner has no rule for it")
        if isinstance(rule, Elementwise) and self._lies_alike(operands, results[0]):
            return _plain_role(rule)
        if isinstance(rule, Shift) and self.sharding(operands[0]) is self.sharding(results[0]):
            return self._shift_role(op, rule)
        require(not (len(op.regions) and captured_values(op)), "its body uses values from outside")
        rule.check_target(op, self.sharding, self.target.machine)
        return self._cheapest(op, rule)

    def check_frame(self, op: Op) -> None:
        """Declines unless the carries of control flow may change layout, whatever it holds."""
        for value in (*op.operands, *op.results):
            self._check_value(value)
        self._check_obstacles(op)

    def _check_obstacles(self, op: Op) -> None:
        if reason := self._obstacle(op):
            raise Decline(reason)
        if op.name != "stablehlo.custom_call" and has_attr(op, "mhlo.frontend_attributes"):
            raise Decline("it has frontend attributes")

    def _check_value(self, value: Value) -> None:
        type_ = value.type
        if (fits := self._fit_types.get(type_)) is None:
            fits = self._fit_types[type_] = _is_plain_tensor(value)
        if not fits:
            raise Decline(f"it has a value of type {type_}")
        sharding, mesh = self._shardings.get(value), self.target.mesh
        if sharding is not None and sharding.mesh is not mesh and sharding.mesh != mesh:
            raise Decline("it is on another mesh")
        if sharding is not None and sharding.unreduced:
            raise Decline("it has an unreduced value")

    def _lies_alike(self, operands: Sequence[Value], result: Value) -> bool:
        wanted = self._shardings[result]
        return all((have := self._shardings[x]) is None or have is wanted for x in operands)

    def _shift_role(self, op: Op, rule: Shift) -> Role:
        """What `_cheapest` would find, far more slowly, if the array lies as the result does."""
        lying = self.sharding(op.result)
        needs = needs_of(op.operands, list(map(self.sharding, op.operands)))
        mapped = Lowering(operands=needs, results=(lying,), emit=None, is_stock=True)
        shifts = any(lying.dims[dim] for dim in rule.moved_dims(op))
        return Role(rule=rule, lowering=mapped, stock=mapped, shifts=shifts)

    def _cheapest(self, op: Op, rule: OpRule) -> Role:
        given = self.sharding
        options = all_lowerings(op, rule, given, self.target.machine.bandwidths)
        if not options:
            raise Decline(self.why_not_local(op, rule))
        ours = stock = options[0]
        gains = False
        if len(options) > 1 or not ours.exact:
            pricer = Pricer(self.target, self.repeats, [*op.operands, *op.results])
            prices = {id(each): pricer.alone(op, rule, each, given) for each in options}
            options.sort(key=lambda each: prices[id(each)])
            allowed = [each for each in options if each.exact or not self.target.exact]
            stock = next((each for each in options if each.is_stock), options[0])
            saving = prices[id(stock)] - prices[id(allowed[0])] if allowed else -1
            saving += sum(map(pricer.reshard, needless_reshards(op, rule, stock, given)))
            require(saving >= 0, "it would reorder a floating-point reduction")
            ours = allowed[0]
            gains = saving > 0 or any(looked_through(op, each) for each in allowed)
            gains = gains or any(
                self._rests_elsewhere(op, each)
                and pricer.lowering(op, rule, each) < prices[id(stock)]
                for each in allowed
            )
        is_kernel = ours.emit is not None and not any(need.reduction for need in ours.operands)
        moves = gains or any(reshards(op, ours, given))
        return Role(
            rule=rule,
            lowering=ours,
            stock=stock,
            shifts=ours.emit is None and self._shifts(op, rule, ours),
            gains=gains,
            moves_blocks=is_kernel or moves,
            may_relayout=moves or (is_kernel and not self._is_settled(ours)),
        )

    def _is_settled(self, kernel: Lowering) -> bool:
        """Whether all devices share the work, and send nothing but a summary."""
        shardings = (*(need.sharding for need in kernel.operands), *kernel.results)
        devices = max(shard_count(each.axes) for each in shardings)
        return devices == self.target.mesh.size and (kernel.is_summary or not kernel.transfers)

    def _rests_elsewhere(self, op: Op, lowering: Lowering) -> bool:
        """Whether a result stays transposed or split, which gains if what follows can take that."""
        if op.name != FFT or lowering.name is None:
            return False
        [need], [made] = lowering.operands, lowering.results
        is_in_place = need.sharding == self.sharding(need.value)
        is_elsewhere = made != need.sharding or made != self.sharding(op.result)
        return is_in_place and is_elsewhere and set(made.axes) == set(need.sharding.axes)

    def _shifts(self, op: Op, rule: OpRule, lowering: Lowering) -> bool:
        shardings = (*(need.sharding for need in lowering.operands), *lowering.results)
        return any(
            dim is not None and sharding.dims[dim]
            for factor in rule.factors(op)
            if factor.kind is SHIFTED
            for sharding, dim in zip(shardings, factor.dims, strict=True)
        )

    def why_not_local(self, op: Op, rule: OpRule | None) -> str:
        """For an operation that cannot simply be computed where its result lies."""
        if rule is None or not rule.has_access:
            return "it is or holds a kernel"
        factors = [factor for factor in rule.factors(op) if is_mapped(op, factor)]
        for place, operand in enumerate(op.operands):
            sharding, covered = self.sharding(operand), {f.operands[place] for f in factors}
            if any(axes and dim not in covered for dim, axes in enumerate(sharding.dims)):
                what = sharding.describe(shape(operand), element_type(operand))
                return f"it needs a whole sharded dimension of {what}"
        if mapped_lowering(op, rule, self.sharding) is not None:
            return "it changes a sharding"
        return "it computes a sharded dimension whole"

    def _control_flow(self, op: Op) -> Role:
        inner: dict[Op, Role] = {}
        for region in range(len(op.regions)):
            for nested in operations(body(op, region))[:-1]:
                try:
                    inner[nested] = self.role(nested)
                except Decline as refusal:
                    raise Decline(f"a {nested.name} inside it cannot join: {refusal}") from None
        for value in inputs_of(op):
            self._check_value(value)
        moves = any(must_move(x, self.sharding(x), self.sharding(to)) for x, to in handovers(op))
        return Role(
            inner=inner,
            shifts=any(role.shifts for role in inner.values()),
            gains=any(role.gains for role in inner.values()),
            moves_blocks=moves or any(role.moves_blocks for role in inner.values()),
            may_relayout=moves or any(role.may_relayout for role in inner.values()),
        )


def unchanged_slots(op: Op) -> list[int]:
    """The carries that a loop hands on as they are."""
    if op.name != "stablehlo.while":
        return []
    pairs = zip(body(op, 1).arguments, terminator(body(op, 1)).operands, strict=True)
    return [slot for slot, (before, after) in enumerate(pairs) if before == after]


def handovers(op: Op) -> Iterator[tuple[Value, Value]]:
    """Each value that control flow takes in or yields, with the result whose sharding it takes."""
    return ((giver.operands[slot], op.results[slot]) for giver, slot in handover_places(op))


def handover_places(op: Op) -> Iterator[tuple[Op, int]]:
    """The operation and the operand of each of the `handovers`."""
    ends = [terminator(body(op, region)) for region in range(len(op.regions))]
    unchanged = unchanged_slots(op)
    for giver in [op, ends[1]] if op.name == "stablehlo.while" else ends:
        yield from ((giver, slot) for slot in range(len(op.results)) if slot not in unchanged)


def nested_roles(roles: Mapping[Op, Role]) -> Iterator[tuple[Op, Role]]:
    """In the order of the program, with control flow before what it holds."""
    for op, role in roles.items():
        yield op, role
        yield from nested_roles(role.inner)


def _is_plain_tensor(value: Value) -> bool:
    """Static, not empty, indexable in 32 bits, and of a type that can be packed into a message."""
    if not is_static_tensor(value) or not all(0 < n < 1 << 30 for n in shape(value)):
        return False
    element = element_type(value)
    if isinstance(element, ir.FloatType):
        return element.width in (8, 16, 32, 64)
    return isinstance(element, ir.IntegerType | ir.ComplexType)
