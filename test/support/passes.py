"""Running one step of the pipeline on its own."""

from shardwright.ir.mlir import ir
from shardwright.ir.modules import module_text, parse_module
from shardwright.rewrite.legalize import legalize_for_xla
from shardwright.rewrite.run import Run


def legalized(text, platform="cpu"):
    run = Run(parse_module(text), platform)
    with run.module.context, ir.Location.unknown():
        legalize_for_xla(run)
    return module_text(run.module)
