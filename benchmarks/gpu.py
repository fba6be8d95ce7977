"""Time or check the programs on one NVIDIA GPU. See docs/benchmarks.md."""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks import gpu_tables, supervisor
from benchmarks.__main__ import describe_setting, select_programs
from benchmarks.programs import GROUPS, is_installed
from benchmarks.recording import Recorder
from benchmarks.results import Results
from benchmarks.sections import Selection
from benchmarks.worker import Job

DEVICES, PARTS = 8, 3
ON_GPUS = [group for group in GROUPS if group != "ocean"]  # which asks Veros for CPUs
SHARED = {
    "JAX_PLATFORMS": "cuda",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    # Tuning would time kernels while other processes use the GPU.
    "XLA_FLAGS": "--xla_gpu_shard_autotuning=false --xla_gpu_autotune_level=0",
}
MOCKED = {"jax_mock_gpu_topology": f"1x{DEVICES}x1"}
OVER_LOOPBACK = {
    **SHARED,
    "SHARDWRIGHT_AUDIT": "0",  # so that every rewrite runs
    "JAX_DEFAULT_MATMUL_PRECISION": "highest",  # the default rounds more than the tolerances allow
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_NET": "Socket",
    "NCCL_MAX_NCHANNELS": "1",
}


def timings(programs: Selection, lock: str) -> Iterator[Job]:
    for group, names in programs.items():
        for part in range(min(PARTS, len(names) or PARTS)):
            share = {"group": group, "names": names, "part": [part, PARTS], "lock": lock}
            options = {**share, "entrants": ["stock", "expert", "ours"]}
            yield Job("benchmarks.one_device:race", options, variables=SHARED, config=MOCKED)


def answers(programs: Selection) -> Iterator[Job]:
    for group, names in programs.items():
        options = {"section": "nccl", "groups": {group: names}, "entrants": ["ours"]}
        pace = {"rounds": 0, "shrink": 1}
        yield Job("benchmarks.contest:race", {**options, **pace}, 1, DEVICES, OVER_LOOPBACK)


def measure(jobs: list[Job], processes: int, results: Results, saved: Path) -> None:
    """Run about so many `processes` at once, and save the results as they come."""
    recorder = Recorder(results, saved)
    with ThreadPoolExecutor(max(processes // jobs[0].processes, 1)) as pool:
        list(pool.map(recorder.run, jobs))
    results.rows.sort(key=lambda row: (list(GROUPS).index(row.group), row.name, row.section))
    recorder.save()


def main(arguments: list[str]) -> int:
    """The status is 1 if shardwright failed or gave a wrong result."""
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    add = parser.add_argument
    add("what", choices=["times", "answers"])
    add("programs", nargs="*", metavar="GROUP[:A,B]", help=f"the groups are {', '.join(ON_GPUS)}")
    add("--processes", type=int, default=8, metavar="N", help="how many share the GPU")
    add("--output", type=Path, default=supervisor.ROOT / "build" / "benchmarks", metavar="FOLDER")
    options = parser.parse_args(arguments)
    try:
        programs = select_programs(options.programs, ON_GPUS)
        query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
        card = subprocess.check_output(query, text=True).partition("\n")[0]
        options.output.mkdir(parents=True, exist_ok=True)
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        parser.error(str(error))

    programs = programs or {group: [] for group in ON_GPUS if is_installed(GROUPS[group])}
    results = Results({**describe_setting("benchmarks.gpu", arguments), "gpu": card})
    saved, is_timed = options.output / f"gpu-{options.what}.json", options.what == "times"
    with tempfile.NamedTemporaryFile() as lock:
        jobs = timings(programs, lock.name) if is_timed else answers(programs)
        measure(list(jobs), options.processes, results, saved)
    page = (gpu_tables.times if is_timed else gpu_tables.answers)(results)
    saved.with_suffix(".md").write_text(page, encoding="utf-8")
    print(page, end="")
    return int(bool(results.notes) or results.has_our_failure)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
