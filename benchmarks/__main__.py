"""Compare shardwright with stock XLA, its peers and hand-written code. See docs/benchmarks.md."""

import argparse
import importlib.metadata
import os
import platform
import shlex
import sys
from collections.abc import Collection
from pathlib import Path
from typing import Any

from benchmarks import supervisor, tables, wire
from benchmarks.programs import GROUPS, is_installed, unavailable
from benchmarks.recording import Recorder
from benchmarks.results import ENTRANTS, Results
from benchmarks.sections import ROUNDS, SECONDS, SECTIONS, Plan, Selection

DOCS = supervisor.ROOT / "docs" / "results"


def _parser() -> argparse.ArgumentParser:
    def names_among(known: Any) -> Any:
        def names(text: str) -> list[str]:
            if unknown := [name for name in text.split(",") if name not in known]:
                raise argparse.ArgumentTypeError(f"{unknown[0]!r} is none of {', '.join(known)}")
            return [name for name in known if name in text.split(",")]

        return {"type": names, "metavar": "A,B", "help": f"some of {', '.join(known)}"}

    def positive(text: str) -> int:
        if int(text) < 1:
            raise argparse.ArgumentTypeError(f"{text} is less than 1")
        return int(text)

    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("programs", nargs="*", metavar="GROUP[:A,B]", help=f"the groups are {', '.join(GROUPS)}")
    add("--sections", **names_among(SECTIONS))
    add("--entrants", **names_among(ENTRANTS))
    add("--rounds", type=positive, help="timed calls of each program (default: as time permits)")
    add("--shrink", type=positive, default=1, metavar="N", help="smaller inputs, for a quick look")
    add("--output", type=Path, default=supervisor.ROOT / "build" / "benchmarks", metavar="FOLDER")
    add("--docs", action="store_true", help="also write the results into docs/results/")
    add("--load", type=Path, metavar="JSON", help="present stored results, and run nothing")
    return parser


def select_programs(words: list[str], groups: Collection[str] = GROUPS) -> Selection:
    chosen: Selection = {}
    for word in words:
        group, _, names = word.partition(":")
        if group not in groups:
            raise ValueError(f"{group!r} is none of {', '.join(groups)}")
        if not is_installed(GROUPS[group]):
            raise ValueError(f"{group} needs the package {GROUPS[group]}")
        if lacking := [name for name in names.split(",") if name in unavailable(group)]:
            raise ValueError(f"{lacking[0]} needs the package {unavailable(group)[lacking[0]]}")
        whole = not names or chosen.get(group) == []
        chosen[group] = [] if whole else [*chosen.get(group, []), *names.split(",")]
    return chosen


def describe_setting(command: str, arguments: list[str]) -> dict[str, Any]:
    packages = {"jax": "jax", "enzyme-ad": "enzyme_ad", "jax-cfd": "jax_cfd", "veros": "veros"}
    packages |= {name: name for name in ("diffrax", "dinosaur", "exponax", "flax")}
    installed = [name for name, module in packages.items() if is_installed(module)]
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return {
        "command": shlex.join(["python", "-m", command, *arguments]),
        "machine": f"{cores} {platform.machine()} cores",
        "versions": {
            "Python": platform.python_version(),
            **{name: importlib.metadata.version(name) for name in installed},
        },
    }


def _present(results: Results, options: argparse.Namespace) -> None:
    print(tables.markdown(results), end="")
    for folder in [options.output, *[DOCS] * options.docs]:
        chart = None
        if results.select("speed") and is_installed("matplotlib"):
            from benchmarks.chart import draw

            draw(results, folder / (chart := "benchmark-results.svg"))
        page = tables.markdown(results, chart)
        (folder / "benchmark-results.md").write_text(page, encoding="utf-8")
        (folder / "benchmark-results.json").write_text(results.to_json(), encoding="utf-8")
        print(f"Wrote {folder / 'benchmark-results.*'}", file=sys.stderr)
    if not is_installed("matplotlib"):
        print("There is no chart, because matplotlib is not installed.", file=sys.stderr)


def main(arguments: list[str]) -> int:
    """The status is 1 if shardwright failed or gave a wrong result. A missed target is no error."""
    parser = _parser()
    options = parser.parse_args(arguments)
    try:
        programs = select_programs(options.programs)
        options.output.mkdir(parents=True, exist_ok=True)
        stored = options.load and Results.from_json(options.load.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        parser.error(str(error))

    results, complete = stored or Results(describe_setting("benchmarks", arguments)), True
    if not stored:
        absent = [] if is_installed("enzyme_ad") else ["enzyme"]
        if not programs:
            absent += [group for group, package in GROUPS.items() if not is_installed(package)]
        whole = (group for group in programs or GROUPS if not programs.get(group))
        absent += [f"{group}:{name}" for group in whole for name in unavailable(group)]
        results.notes += [f"{name} is left out: its package is not installed" for name in absent]
        entrants = [name for name in options.entrants or ENTRANTS if name not in absent]
        seconds = 0 if options.rounds else SECONDS
        plan = Plan(programs, entrants, options.rounds or ROUNDS, options.shrink, seconds)
        sections = options.sections or (["speed"] if programs else list(SECTIONS))
        if "wire" in sections and (reason := wire.obstacle()):
            results.notes.append(f"The section wire is left out: {reason}")
            sections.remove("wire")
        recorder = Recorder(results, options.output / "benchmark-results.json")
        for section in sections:
            for job in SECTIONS[section](plan):
                complete &= recorder.run(job, f"A job of the section {section}")
    _present(results, options)
    return int(not complete or results.has_our_failure)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
