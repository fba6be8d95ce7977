"""Every case of every lit file under `passes/` gives the same results before and after.

The passes are those of the file's first RUN line. A case that cannot run says why in a
`// NO-EXECUTE:` line. One that may round differently has a `// TOLERANCE:` line. One that stock
XLA gets wrong has an `// UNSHARDED-REFERENCE:` line.
"""

import re
import shlex
from pathlib import Path

import pytest

import shardwright as sw
from shardwright.cli.opt import main as opt
from shardwright.ir.modules import module_text, parse_module
from support.execute import Executable
from support.programs import assert_same, sample

PASSES = Path(__file__).parent / "passes"


def cases():
    for path in sorted(PASSES.rglob("*.mlir")):
        text = path.read_text()
        command = re.search(r"// RUN: shardwright-opt ([^|\n]*)", text)
        if not command or "REQUIRES:" in text or "--verify-diagnostics" in command[1]:
            continue
        flags = [word for word in shlex.split(command[1]) if word.startswith("--")]
        for index, case in enumerate(re.split(r"(?m)^// -----$", text)):
            if "// NO-EXECUTE:" not in case:
                name = f"{path.relative_to(PASSES).with_suffix('')}-{index}"
                yield pytest.param(case, flags, id=name)


def runnable(text):
    return Executable(sw.transform(text, pipeline="sw-lower-enzymexla"))


@pytest.mark.parametrize(("case", "flags"), list(cases()))
@pytest.mark.slow
def test_same_results(case, flags, tmp_path):
    source, output = tmp_path / "before.mlir", tmp_path / "after.mlir"
    source.write_text(case)
    assert opt([str(source), *flags, "-o", str(output)]) == 0
    rewritten = output.read_text()
    if module_text(parse_module(rewritten)) == module_text(parse_module(case)):
        return
    if "// UNSHARDED-REFERENCE:" in case:
        case = re.sub(r"\{sdy\.sharding = #sdy\.sharding<.*?\]>\}|sdy\.mesh .*", "", case)
    before, after = runnable(case), runnable(rewritten)
    tolerance = re.search(r"// TOLERANCE: (\S+)", case)
    for seed in range(3):
        inputs = [sample(*type_, seed=[seed, i]) for i, type_ in enumerate(before.arguments)]
        # Most samples would be clamped when used as indices, so the last round has small ones.
        inputs = [x % 4 if seed == 2 and x.dtype.kind in "iu" else x for x in inputs]
        assert_same(after(*inputs), before(*inputs), float(tolerance[1]) if tolerance else 0)
