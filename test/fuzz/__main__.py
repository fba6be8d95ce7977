"""Fuzz the pipeline at length, or replay saved cases. Exits with 1 if there is a fault."""

import argparse
import contextlib
import hashlib
import itertools
import sys
import textwrap
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from fuzz.case import Case
from fuzz.judge import AVOIDED, BASELINE, DEEP_HALO, MORE_BYTES, RESCUED, RESTORED
from fuzz.search import search
from fuzz.worker import Worker, use_virtual_devices

_BATCH = 100
_SHRUNK_PER_KIND = 5
"""Shrinking is slow, so one common fault must not take up the whole run."""
_LABELS = {
    BASELINE: "not judged: JAX or stock XLA fails",
    "rewritten": "rewritten, no fault",
    RESTORED: "undone by the audit: right results, but more bytes than stock",
    AVOIDED: "undone by the audit: XLA would abort, fail or lose the sign of a zero",
    RESCUED: "rewritten, no fault, where stock XLA fails",
    DEEP_HALO: "more bytes than stock, kept under the deep-halo exception",
    MORE_BYTES: "fault: more bytes than stock",
}


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m fuzz", description=__doc__)
    add = parser.add_argument
    add("cases", nargs="*", type=Path, help="saved cases to replay instead")
    add("--mlir", action="store_true", help="print the saved cases as StableHLO")
    add("--programs", type=int, default=5000, help="how many distinct programs to judge")
    add("--seed", type=int, default=0)
    add("--jobs", type=int, default=1, help="worker processes")
    add("--shrinks", type=int, default=50, help="programs to try while shrinking each fault")
    add("--pipeline", help="run this instead of the presets")
    add("--save", type=Path, default=Path("build/fuzz"), help="the folder for shrunk cases")
    return parser.parse_args()


def save(folder, source, verdict):
    digest = hashlib.sha256(source.encode()).hexdigest()[:8]
    path = folder / f"{verdict.outcome.replace(':', '').replace(' ', '_')}_{digest}.case"
    folder.mkdir(parents=True, exist_ok=True)
    note = f"{verdict.outcome}: {verdict.detail.strip()}\nfired: {' '.join(verdict.fired)}\n"
    path.write_text(textwrap.indent(note, "# ", lambda line: True) + source)
    print(f"{path}: {verdict.detail.strip().splitlines()[-1][:200]}", flush=True)


def campaign(options):
    verdicts, batches, shrunk = {}, itertools.count(), Counter()

    def job(_):
        with contextlib.closing(Worker(options.pipeline)) as worker:
            while (left := options.programs - len(verdicts)) > 0:
                seed, count = f"{options.seed}-{next(batches)}", min(left, _BATCH)
                common = [kind for kind, n in shrunk.most_common() if n >= _SHRUNK_PER_KIND]
                found = search(worker, seed, count, options.shrinks, verdicts, common)
                verdicts.update(found.verdicts)
                if found.fault:
                    shrunk[found.fault[1].outcome] += 1
                    save(options.save, *found.fault)
                for source, verdict in found.verdicts.items():
                    if verdict.outcome in (BASELINE, RESTORED, AVOIDED, *common):
                        save(options.save / "unshrunk", source, verdict)
                print(f"{len(verdicts)} of {options.programs}", file=sys.stderr)

    with ThreadPoolExecutor(options.jobs) as pool:
        list(pool.map(job, range(options.jobs)))
    summarize(verdicts.values())
    return verdicts.values()


def summarize(verdicts):
    print("Programs in which each rule fired:")
    for name, count in Counter(name for v in verdicts for name in v.fired).most_common():
        print(f"{count:6} {name}")
    changed = sum(v.outcome not in ("unchanged", BASELINE) for v in verdicts)
    print(f"{len(verdicts)} distinct programs, of which the pipeline changed {changed}:")
    counts = Counter(dict.fromkeys((RESTORED, AVOIDED, DEEP_HALO, MORE_BYTES), 0))
    counts.update(v.outcome for v in verdicts)
    for outcome, count in counts.most_common():
        print(f"{count:6} {_LABELS.get(outcome, outcome)}")
    ours, stock = zip(*(v.bytes for v in verdicts), (0, 0), strict=True)
    excess = max(a - b for a, b in zip(ours, stock, strict=True))
    print(f"Before the audit, they move {sum(ours):,} bytes, and stock {sum(stock):,}.")
    kept = sum(v.bytes[v.outcome == RESTORED] for v in verdicts)
    print(f"After it, they move {kept:,}.")
    print(f"Largest excess before it: {excess:,} bytes.")


def replay(options):
    with contextlib.closing(Worker(options.pipeline)) as worker:
        for path in options.cases:
            verdict = worker(path.read_text())
            print(f"{path}: {verdict.outcome} {verdict.detail}", flush=True)
            yield verdict


def main():
    options = parse_arguments()
    use_virtual_devices()
    if options.mlir:
        texts = (Case(path.read_text()).lower(sharded=True) for path in options.cases)
        print(*texts, sep="// -----\n")
        return 0
    verdicts = list(replay(options) if options.cases else campaign(options))
    return int(any(verdict.is_fault for verdict in verdicts))


if __name__ == "__main__":
    sys.exit(main())
