"""The attributes by which a lowered module asks for a pipeline and a machine."""

from shardwright.ir.mlir import Module, ir

ATTRIBUTE = "shardwright.pipeline"
MACHINE_ATTRIBUTE = "shardwright.machine"
RESULT_MARK = "shardwright_result"
"""The primitive that asks for them on each result."""

_CAUTIOUS = ("none", "exact")
"""A module has one pipeline. These prevail, in this order; otherwise the first request does,
unless it is "finite", whose assumption the other function has not made."""


def requested_pipeline(module: Module) -> str | None:
    return _text(module, ATTRIBUTE)


def requested_machine(module: Module) -> str | None:
    return _text(module, MACHINE_ATTRIBUTE)


def request_pipeline(module: Module, pipeline: str) -> None:
    requests = (requested_pipeline(module) or pipeline, pipeline)
    first = requests[requests[0] == "finite"]
    chosen = next((name for name in _CAUTIOUS if name in requests), first)
    module.operation.attributes[ATTRIBUTE] = ir.StringAttr.get(chosen)


def request_machine(module: Module, machine: str | None) -> None:
    """The first request prevails, which is that of the outermost function."""
    if machine is not None and requested_machine(module) is None:
        module.operation.attributes[MACHINE_ATTRIBUTE] = ir.StringAttr.get(machine)


def remove_mark(module: Module) -> None:
    for name in (ATTRIBUTE, MACHINE_ATTRIBUTE):
        if name in module.operation.attributes:
            del module.operation.attributes[name]


def _text(module: Module, name: str) -> str | None:
    attributes = module.operation.attributes
    return str(attributes[name].value) if name in attributes else None
