"""When rewriting fails inside JAX, or JAX is not as expected."""

import dataclasses
import os
import re
import shlex
import subprocess
import sys
import warnings
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax._src import compiler

import shardwright as sw
from shardwright.cli import opt
from shardwright.integration import hooks, private
from shardwright.ir.mlir import ir
from shardwright.ir.ops import functions
from shardwright.rewrite.registry import registry
from support.observe import MERGE, slices, trim
from support.programs import assert_same, mesh_of, sample

X = sample((6, 3))


@pytest.fixture
def lenient(monkeypatch, tmp_path):
    monkeypatch.setenv("SHARDWRIGHT_STRICT", "0")
    monkeypatch.setenv("SHARDWRIGHT_REPRODUCER_DIR", str(tmp_path / "saved cases"))
    yield
    sw.set_strict(None)


@pytest.fixture
def broken_pass(lenient, monkeypatch):
    """`sw-apply` fails with the module half destroyed."""

    def fail(run, options):
        functions(run.module)["main"].erase()
        raise ZeroDivisionError("planted")

    passes = registry().passes
    monkeypatch.setitem(passes, "sw-apply", dataclasses.replace(passes["sw-apply"], apply=fail))


def test_the_original_compiles_with_one_warning_and_a_reproducer(broken_pass, given_to_xla, capsys):
    f = sw.jit(lambda x: trim(x), pipeline=MERGE)
    with pytest.warns(sw.RewriteWarning, match="'sw-apply'.*planted") as caught:
        results = [f(X), f(X)]
    assert_same(results, [np.sin(X[2:])] * 2, 1e-6)
    assert [slices(text) for text in given_to_xla] == [2]
    assert [warning.filename for warning in caught] == [__file__]

    saved = Path(re.search(r"saved in (.*)", str(caught[0].message))[1])
    assert saved.parent.name == "saved cases"
    program, *arguments = shlex.split(saved.read_text().splitlines()[1].removeprefix("// "))
    assert (program, opt.main(arguments)) == ("shardwright-opt", 1)
    assert "planted" in capsys.readouterr().err


def test_a_reproducer_that_cannot_be_saved(broken_pass, tmp_path):
    (tmp_path / "saved cases").write_text("a file is in the way")
    with pytest.warns(sw.RewriteWarning, match="No reproducer could be saved"):
        assert_same(sw.jit(lambda x: x + 0, pipeline=MERGE)(X), X)


def test_an_export_falls_back_too(broken_pass):
    with pytest.warns(sw.RewriteWarning, match="sw-apply"):
        exported = jax.export.export(sw.jit(trim, pipeline=MERGE))(X)
    assert slices(exported.mlir_module()) == 2


@pytest.mark.parametrize("how", ["environment", "function"])
def test_strict_raises(broken_pass, monkeypatch, how):
    if how == "environment":
        monkeypatch.setenv("SHARDWRIGHT_STRICT", "1")
    else:
        sw.set_strict(True)
    with pytest.raises(sw.PassError, match="reproducer is saved") as caught:
        sw.jit(lambda x: x + 1, pipeline=MERGE)(X)
    assert caught.value.pass_name == "sw-apply"


def test_transform_always_raises(broken_pass):
    with pytest.raises(sw.PassError):
        sw.transform(jax.jit(trim).lower(X).as_text(), MERGE)


def test_a_result_that_xla_rejects(lenient, monkeypatch):
    def plant(run, pipeline):
        run.module = jax.jit(unknown_kernel).lower(X).compiler_ir()

    monkeypatch.setattr("shardwright.integration.rewriting.run_pipeline", plant)
    with pytest.warns(sw.RewriteWarning, match="XLA rejected.*no_such_kernel"):
        assert_same(sw.jit(lambda x: x * 2, pipeline=MERGE)(X), X * 2)


def test_a_result_that_jax_cannot_name(lenient, monkeypatch):
    def plant(run, pipeline):
        half = ir.Attribute.parse('#sdy.sharding<@mesh, [{"x":(1)2}]>', run.module.context)
        with run.module.context:
            results = ir.ArrayAttr.get([ir.DictAttr.get({"sdy.sharding": half})])
        functions(run.module)["main"].attributes["res_attrs"] = results

    monkeypatch.setattr("shardwright.integration.rewriting.run_pipeline", plant)
    x = jax.device_put(np.arange(8.0), jax.NamedSharding(mesh_of(x=8), jax.P("x")))
    with pytest.warns(sw.RewriteWarning, match="JAX rejected the rewritten program"):
        assert_same(sw.jit(lambda x: x * 2, pipeline=MERGE)(x), x * 2)


def unknown_kernel(x):
    return jax.ffi.ffi_call("no_such_kernel", jax.ShapeDtypeStruct(x.shape, x.dtype))(x)


def test_a_program_that_xla_rejects_anyway_is_not_blamed_on_us(lenient):
    with warnings.catch_warnings(action="error"), pytest.raises(jax.errors.JaxRuntimeError):
        sw.jit(unknown_kernel, pipeline=MERGE)(X)


def test_with_shardy_switched_off(grid, given_to_xla):
    def f(u):
        return jnp.pad(trim(u), ((1, 1), (0, 0)))

    jax.config.update("jax_use_shardy_partitioner", False)
    try:
        with pytest.warns(sw.RewriteWarning, match="Shardy switched off") as caught:
            result = sw.jit(f, pipeline=MERGE)(grid)
    finally:
        jax.config.update("jax_use_shardy_partitioner", True)
    assert (len(caught), [slices(text) for text in given_to_xla]) == (1, [2])
    assert_same(result, f(np.asarray(grid)), 1e-6)


def test_a_module_that_was_lowered_without_shardy():
    text = """
    func.func @main(%x: tensor<8xf32> {mhlo.sharding = "{devices=[2]<=[2]}"}) -> tensor<4xf32> {
      %0 = stablehlo.slice %x [2:8] : (tensor<8xf32>) -> tensor<6xf32>
      %1 = stablehlo.slice %0 [2:6] : (tensor<6xf32>) -> tensor<4xf32>
      return %1 : tensor<4xf32>
    }"""
    with pytest.warns(sw.RewriteWarning, match="Shardy switched off"):
        assert sw.transform(text, MERGE) == sw.transform(text, "none")


class TestOtherReleasesOfJax:
    @pytest.fixture(autouse=True)
    def unchecked(self, monkeypatch):
        monkeypatch.setattr("shardwright.integration.hooks._installed", False)
        monkeypatch.setattr(jax, "__version__", "0.99.0")
        monkeypatch.setattr(jax, "__version_info__", (0, 99, 0))
        private.check_jax.cache_clear()
        yield
        private.check_jax.cache_clear()

    def test_an_untested_one_gets_one_warning(self):
        with pytest.warns(sw.RewriteWarning, match=r"not tested with jax 0\.99\.0") as caught:
            private.check_jax(), private.check_jax()
        assert len(caught) == 1

    @pytest.mark.parametrize("replacement", [None, lambda computation, backend: None])
    def test_a_changed_one_gets_one_error(self, monkeypatch, replacement):
        monkeypatch.setattr(compiler, "compile_or_get_cached", replacement)
        with (
            warnings.catch_warnings(action="error"),
            pytest.raises(sw.CompatibilityError, match=r"0\.99\.0.*compile_or_get_cached.*pip"),
        ):
            sw.jit(lambda x: x)

    def test_unless_strict_a_changed_one_falls_back_to_stock(self, monkeypatch):
        monkeypatch.setenv("SHARDWRIGHT_STRICT", "0")
        monkeypatch.setattr(private, "_NAMES", [private._Name("jax", "no_such_name")])
        with pytest.warns(sw.RewriteWarning, match=r"no_such_name.*no rewriting") as caught:
            results = [sw.jit(lambda x: x + 1)(1), jax.jit(sw.rewritten(lambda x: x + 1))(1)]
            sw.enable()
        assert (results, len(caught), hooks.unmarked_pipeline()) == ([2, 2], 1, None)


def test_an_import_that_fails_at_the_first_rewrite_falls_back_to_stock(monkeypatch):
    monkeypatch.setenv("SHARDWRIGHT_STRICT", "0")
    monkeypatch.setitem(sys.modules, "shardwright.integration.restoring", None)
    x = jax.device_put(np.arange(8), jax.NamedSharding(mesh_of(x=8), jax.P("x")))
    with pytest.warns(sw.RewriteWarning, match="with no rewriting"):
        assert_same(sw.jit(lambda x: x[::-1])(x), np.arange(8, dtype="int32")[::-1])


def test_a_release_that_cannot_be_imported_from_falls_back_to_stock():
    script = (
        "import jax, jax.interpreters.partial_eval as changed; del changed.dce_rules\n"
        "import shardwright as sw; print(sw.jit(static_argnums=1)(lambda x, n: x + n)(1, 2))\n"
        "sw.enable()"
    )
    environment = os.environ | {"SHARDWRIGHT_STRICT": "0", "JAX_PLATFORMS": "cpu"}
    done = subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, text=True, timeout=300
    )
    assert done.stdout == "3\n"
    assert done.stderr.count("with no rewriting") == 1


def test_private_names_are_kept_apart():
    package = Path(sw.__file__).parent
    files = [*package.rglob("*.py"), *(package / "passes").rglob("*.py")]
    found = {file.name for file in files if "jax._src" in file.read_text()}
    assert found == {"private.py", "private_kernels.py", "private_shardings.py"}
