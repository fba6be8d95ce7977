"""Every process of a job must compile the same program."""

import re
import socket
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import pytest

from support.observe import ROOT, heat, python

WORKER = """
import functools, runpy, sys
import jax
from jax._src.lib import _jax

address, rank, script = sys.argv[1:]
gloo = _jax.make_gloo_tcp_collectives
_jax.make_gloo_tcp_collectives = functools.partial(gloo, hostname="127.0.0.1")
jax.distributed.initialize(
    address, 2, int(rank), coordinator_bind_address=address,
    cluster_detection_method="deactivate", initialization_timeout=120,
)
sys.argv = [script, "--size", "64"]
runpy.run_path(script, run_name="__main__")
"""


def on_two_processes(script, **variables):
    """What each prints."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    proxies = [f"{kind}_proxy" for kind in ("http", "https", "all", "grpc", "no")]
    cleared = dict.fromkeys([*proxies, *map(str.upper, proxies)])

    def work(rank):
        own = {"JAX_NUM_CPU_DEVICES": 4, "PYTHONHASHSEED": rank + 1, **cleared, **variables}
        return python("-c", WORKER, address, rank, script, **own).stdout

    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(work, range(2)))


@pytest.mark.slow
def test_processes_run_the_same_module_or_all_stop():
    printed = on_two_processes(ROOT / "test/integration/unequal_hosts.py", SHARDWRIGHT_STRICT=0)
    first, second = (dict(re.findall(r"^case (\w+): (.*)", text, re.M)) for text in printed)
    for case in ("healthy", "killed_helper", "starved_helper", "own_constant", "partitioner"):
        assert first[case] == second[case] == "right"
    assert (first["alone"], second["alone"]) == ("compiled", "idle")
    assert first["calibration"] == second["calibration"] and "'x': Link" in first["calibration"]
    assert first["two_pipelines"] == second["two_pipelines"] == "right"
    assert first["not_enabled"].startswith("process 1 has not rewritten this program")
    causes = {
        "other_pipeline": "use different pipelines",
        "stalled_helper": "gave no answer",
        "own_slice": "traced different programs",
        "failed_pass": "MemoryError",
        "failed_compilation": "RESOURCE_EXHAUSTED",
        "audit_off": "SHARDWRIGHT_AUDIT=0",
        "other_machine": "plan for different machines",
        "failed_export": "MemoryError",
    }
    for case, cause in causes.items():
        for said in (first[case], second[case]):
            assert said.startswith("stops") and cause in said, (case, said)


@pytest.mark.slow
def test_the_example_on_two_processes():
    first, second = on_two_processes(ROOT / "examples" / "heat.py")
    assert "on 8 devices" in first
    assert re.search(r"^messages +\d+ +3\b", first, re.M)
    assert re.search(r"^bytes per device +[\d,]+ +320\b", first, re.M)
    verdict = re.search(r"results are equal|difference in the results is (\S+)\.$", first, re.M)
    assert float(verdict[1] or 0) < 1e-6
    assert "messages" not in second


def test_the_output_is_the_same_under_any_hash_seed(grid, tmp_path):
    def program(u, v):
        u = jax.lax.fori_loop(0, 3, lambda _, u: heat(u) + jnp.roll(v, (1, -2), (0, 1)), u)
        wrapped = jnp.pad(u * v, 1, mode="wrap")
        return wrapped[2:, :-2], jnp.cumsum(v, 1), u.sum() + v.sum(), u[::-1]

    text = jax.jit(program).lower(grid, grid).as_text(debug_info=True)
    (tmp_path / "in.mlir").write_text(text)
    command = ["-m", "shardwright.cli.opt", "--pipeline=default", "--mlir-print-debuginfo"]
    outputs = {
        python(*command, tmp_path / "in.mlir", PYTHONHASHSEED=seed).stdout for seed in (0, 1, 2)
    }
    assert len(outputs) == 1
    assert "collective_permute" in outputs.pop()
