"""A module as a whole program: its entry function, and the devices it runs on."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardwright.errors import InputError
from shardwright.ir.mlir import Attribute, Module, Op, Value, ir
from shardwright.ir.modules import clone_module
from shardwright.ir.ops import body, functions, int_attr, producer, terminator, text_attr
from shardwright.ir.sharding import Sharding, read_meshes, sharding_attr
from shardwright.ir.types import dtype, element_type, is_static_tensor, shape

_CONTENTS = "shardwright.contents"


def device_count(module: Module) -> int:
    counts = [mesh.size for mesh in read_meshes(module).values()]
    if "mhlo.num_partitions" in module.operation.attributes:
        counts.append(int_attr(module.operation, "mhlo.num_partitions"))
    return max([1, *counts])


def is_public(function: Op) -> bool:
    key = "sym_visibility"
    return key not in function.attributes or text_attr(function, key) == "public"


def is_hoisted_constant(value: Value) -> bool:
    """Whether JAX passes a constant as this argument, in whatever sharding the program asks for."""
    named = _argument_attributes(value)
    return "jax.const" in named and "sdy.sharding" not in named


def stated_contents(value: Value) -> NDArray[Any] | None:
    """The elements of an argument that is known to be one table of integers or booleans."""
    if _CONTENTS not in (named := _argument_attributes(value)):
        return None
    stored = np.asarray(memoryview(named[_CONTENTS])).reshape(shape(value))
    return stored.astype(dtype(element_type(value)))


def state_contents(argument: Value, table: NDArray[Any]) -> None:
    """Unlike a constant, this tempts XLA into no folding, which is slow for a long table."""
    # How booleans are packed differs between jaxlib releases.
    stored = np.ascontiguousarray(table, np.uint8 if table.dtype == bool else None)
    _state_of_argument(argument, _CONTENTS, ir.DenseElementsAttr.get(stored))


def state_argument_sharding(argument: Value, sharding: Sharding) -> None:
    _state_of_argument(argument, "sdy.sharding", sharding_attr(sharding))


def state_result_sharding(function: Op, index: int, sharding: Attribute) -> None:
    count = len(terminator(body(function)).operands)
    _state(function, "res_attrs", count, index, {"sdy.sharding": sharding})


def _argument_attributes(value: Value) -> Any:
    if producer(value) is not None:
        return {}
    function = value.owner.owner.operation
    if function.name != "func.func" or "arg_attrs" not in function.attributes:
        return {}
    return function.attributes["arg_attrs"][ir.BlockArgument(value).arg_number]


def _state_of_argument(argument: Value, name: str, stated: Attribute) -> None:
    function, index = argument.owner.owner.operation, ir.BlockArgument(argument).arg_number
    _state(function, "arg_attrs", len(argument.owner.arguments), index, {name: stated})


def _state(function: Op, side: str, count: int, index: int, stated: dict[str, Attribute]) -> None:
    listed = function.attributes[side] if side in function.attributes else [()] * count
    described = [{named.name: named.attr for named in each} for each in listed]
    described[index].update(stated)
    function.attributes[side] = ir.ArrayAttr.get(list(map(ir.DictAttr.get, described)))


def entry_function(module: Module) -> Op | None:
    """`@main`, or else the module's one public function, which may have any name."""
    known = functions(module)
    public = list(filter(is_public, known.values()))
    return known.get("main", public[0] if len(public) == 1 else None)


def with_main(module: Module) -> Module:
    """A copy whose entry function is `@main`."""
    module = clone_module(module)
    if (entry := entry_function(module)) is None:
        count = sum(map(is_public, functions(module).values()))
        raise InputError(f"the module has no @main, and {count} public functions")
    if not len(entry.regions[0].blocks):
        raise InputError("the module's entry function has no body")
    arguments = body(entry).arguments
    if any(isinstance(v.type, ir.ShapedType) and not is_static_tensor(v) for v in arguments):
        raise InputError(
            "the program has symbolic shapes, so its traffic is not known. "
            "Give it arguments: shardwright.explain(exported, *args)"
        )
    if "sym_name" not in module.operation.attributes:
        module.operation.attributes["sym_name"] = entry.attributes["sym_name"]
    entry.attributes["sym_name"] = ir.StringAttr.get("main", module.context)
    return module
