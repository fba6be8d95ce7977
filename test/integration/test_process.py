"""`enable`, `SHARDWRIGHT=1` and `shardwright run`: rewriting programs that are not edited."""

import json

import jax
import pytest

import shardwright as sw
from shardwright.cli.main import main
from shardwright.integration import process
from support.observe import MERGE, python, slices, trim
from support.programs import sample

X = sample((6, 3))

SCRIPT = """
import json, os, sys
os.environ["JAX_ENABLE_X64"] = "1"
import jax, numpy as np

def loaded():
    return sorted(name for name in sys.modules if name.startswith("shardwright"))

f = jax.jit(lambda x: x[1:][1:])
print(json.dumps({
    "arguments": sys.argv[1:], "name": __name__, "type": str(f(np.ones(6)).dtype),
    "pallas": "jax._src.pallas.core" in sys.modules,
    "loaded": loaded(), "setting": os.environ.get("SHARDWRIGHT"),
}))
sys.exit(int(os.environ.get("STATUS", 0)))
"""


@pytest.fixture
def script(tmp_path):
    path = tmp_path / "my script.py"
    path.write_text(SCRIPT)
    return path


def test_enable_and_disable_reach_functions_compiled_before(given_to_xla):
    f, stock = jax.jit(lambda x: trim(x)), sw.jit(lambda x: trim(x), pipeline="none")
    f(X)
    try:
        sw.enable(MERGE)
        f(X), stock(X)
        sw.enable(MERGE)  # no change, so nothing compiles again
        f(X)
    finally:
        sw.disable()
    f(X)
    assert [slices(text) for text in given_to_xla] == [2, 1, 2, 2]


def test_unasked_for_nothing_is_loaded(script):
    assert json.loads(python(script, SHARDWRIGHT="0").stdout)["loaded"] == []


def test_an_unsharded_program_loads_no_pass(script):
    done = python(script, SHARDWRIGHT="1")
    loaded = json.loads(done.stdout)["loaded"]
    assert not json.loads(done.stdout)["pallas"]
    assert "shardwright.integration.hooks" in loaded
    assert not {"shardwright.passes", "shardwright.rewrite.pipeline"} & set(loaded)
    assert done.stderr == ""


def test_a_bad_setting_gets_a_warning_and_the_program_runs(script):
    done = python(script, SHARDWRIGHT="defualt", SHARDWRIGHT_STRICT=None)
    assert "SHARDWRIGHT=defualt is ignored" in done.stderr
    assert "Traceback" not in done.stderr


def test_a_bad_setting_stops_a_strict_program(monkeypatch, tmp_path):
    monkeypatch.setenv("SHARDWRIGHT_REPRODUCER_DIR", str(tmp_path))
    monkeypatch.setattr(process, "_chosen_in_code", False)
    monkeypatch.setattr("shardwright.integration.hooks._unmarked_pipeline", None)
    process.enable_from_environment("defualt")
    with pytest.raises(sw.PipelineError, match="defualt"):
        jax.jit(lambda x: x + 1)(X)


def test_a_lock_file_is_read_when_it_is_given(tmp_path, given_to_xla):
    lock = tmp_path / "merge.lock"
    assert main(["lock", f"--pipeline={MERGE}", "-o", str(lock)]) == 0
    f = sw.jit(lambda x: trim(x), pipeline=lock)
    lock.unlink()
    f(X)
    assert [slices(text) for text in given_to_xla] == [1]


def test_disable_overrides_the_environment():
    code = (
        "import shardwright as sw, jax, sys; sw.disable(); jax.jit(abs)(1.0);"
        "print('shardwright.passes' in sys.modules)"
    )
    assert python("-c", code, SHARDWRIGHT=MERGE).stdout == "False\n"


@pytest.mark.parametrize("as_module", [False, True])
def test_run_is_python_with_the_pipeline_on(script, as_module):
    target = ["-m", script.stem] if as_module else [script]
    done = python(
        *["-m", "shardwright", "run", "--pipeline", MERGE, *target, "--strict", "-m", "--", "a b"],
        cwd=script.parent,
        check=False,
        STATUS=7,
        JAX_DUMP_IR_TO=script.parent / "dump",
    )
    assert done.returncode == 7, done.stderr
    seen = json.loads(done.stdout)
    assert seen["arguments"] == ["--strict", "-m", "--", "a b"]
    assert (seen["name"], seen["type"]) == ("__main__", "float64")
    assert [slices(path.read_text()) for path in script.parent.glob("dump/*compile.mlir")] == [1]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(["missing.py"], "missing.py: no such file"), (["--pipeline=defualt", __file__], "defualt")],
)
def test_run_refuses_before_it_starts(arguments, cause, capsys):
    assert main(["run", *arguments]) == 1
    assert cause in capsys.readouterr().err
