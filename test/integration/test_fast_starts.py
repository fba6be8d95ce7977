"""With JAX's persistent cache on, a program that was seen before is not rewritten again."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.compilation_cache import compilation_cache

import shardwright as sw
from shardwright.integration.rewriting import Job
from shardwright.rewrite import audit
from shardwright.rewrite.registry import Pattern, registry
from shardwright.xla.dry_compile import HelperError
from support.census import census
from support.observe import heat, python
from support.programs import assert_same

HALO = 3
START = """
import sys, jax, numpy as np, shardwright as sw
mesh = jax.make_mesh((8,), ("x",), axis_types=(jax.sharding.AxisType.Auto,))
u = jax.device_put(np.ones((32, 8), "f"), jax.NamedSharding(mesh, jax.P("x")))
step = sw.jit(lambda u: u + jax.numpy.roll(u, 1, 0) * jax.numpy.roll(u, 2, 0))
compiled = step.lower(u).compile()
print(compiled.as_text().count(" collective-permute("), np.asarray(compiled(u)).sum())
print("shardwright.passes" in sys.modules, "shardwright.xla.dry_compile" in sys.modules)
"""


@pytest.fixture
def runs(monkeypatch, persistent_cache):
    """The pipelines that run from now on, with none but the built-in rewrites registered."""
    seen, run = [], Job.run
    for kind in ("patterns", "passes"):
        table = getattr(registry(), kind)
        own = {k: v for k, v in table.items() if "shardwright." in str(_module_of(v.apply))}
        monkeypatch.setattr(registry(), kind, own)
    monkeypatch.setattr(Job, "run", lambda job, *a: seen.append(job.pipeline) or run(job, *a))
    return seen


def _module_of(function):
    return getattr(function, "func", function).__module__


def messages(grid, fun=heat, **options):
    compiled = sw.jit(lambda u: fun(u), **options).lower(grid).compile()
    assert_same(compiled(grid), fun(jnp.asarray(np.asarray(grid))), 1e-6)
    return census(compiled.as_text()).messages


def test_a_second_process_loads_no_pass_and_no_helper(tmp_path):
    first, second = (
        python("-c", START, JAX_COMPILATION_CACHE_DIR=tmp_path).stdout.splitlines()
        for _ in range(2)
    )
    assert first == ["1 512.0", "True True"]
    assert second == ["1 512.0", "False False"]


def test_the_key_holds_the_pipeline_the_machine_and_the_audit(grid, runs, monkeypatch):
    for options in ({}, {"pipeline": "exact"}, {"machine": "h100"}) * 2:
        messages(grid, **options)
    assert runs == ["default", "exact", "default"]
    monkeypatch.setenv("SHARDWRIGHT_MACHINE", "tpu-v6e")
    messages(grid)
    monkeypatch.setenv("SHARDWRIGHT_AUDIT", "0")
    messages(grid)
    assert len(runs) == 5


@pytest.mark.parametrize("length", [512, 300_000])
def test_the_key_holds_the_values_of_index_tables(grid, runs, length):
    u = jax.device_put(np.arange(8.0 * length).reshape(length, 8), grid.sharding)
    for shift in (1, 2, 1):
        rows = np.roll(np.arange(length), shift)
        messages(u, lambda u, rows=rows: u[rows])
    assert len(runs) == 2


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-9], lambda b: b[:40] + b[:39:-1]])
def test_a_damaged_entry_is_a_miss_once(grid, runs, tmp_path, damage):
    messages(grid)
    (entry,) = tmp_path.glob("shardwright-*")
    entry.write_bytes(damage(entry.read_bytes()))
    assert [messages(grid), messages(grid)] == [HALO, HALO]
    assert len(runs) == 2


def test_an_unreadable_entry_is_a_miss_with_a_warning(grid, runs, tmp_path):
    messages(grid)
    (entry,) = tmp_path.glob("shardwright-*")
    entry.unlink()
    entry.mkdir()
    with pytest.warns(sw.RewriteWarning, match="cannot read the persistent cache"):
        assert messages(grid) == HALO


def test_a_cache_that_cannot_be_opened_is_only_a_warning(grid, runs, tmp_path):
    (tmp_path / "file").touch()
    jax.config.update("jax_compilation_cache_dir", str(tmp_path / "file" / "cache"))
    compilation_cache.reset_cache()
    with pytest.warns(UserWarning, match="persistent") as given:  # JAX warns too
        assert messages(grid) == HALO
    assert [each.filename for each in given if each.category is sw.RewriteWarning] == [__file__]


def test_a_failure_is_not_remembered(grid, runs, monkeypatch):
    def stalled(*_):
        raise HelperError("it stalled")

    with monkeypatch.context() as patch, pytest.warns(sw.RewriteWarning, match="cannot audit"):
        patch.setenv("SHARDWRIGHT_STRICT", "0")
        patch.setattr(audit, "dry_compile", stalled)
        assert messages(grid) > HALO
    assert messages(grid) == HALO


def test_a_rewrite_without_a_version_switches_it_off(grid, runs):
    messages(grid)
    registry().add(Pattern("mine", ("stablehlo.sine",), lambda op, rewriter: None, ""))
    assert [messages(grid), messages(grid)] == [HALO, HALO]
    assert len(runs) == 3
