"""Gathering the rows of jobs, and saving them as they come."""

import sys
import threading
import time
from pathlib import Path

from benchmarks import supervisor
from benchmarks.results import Results
from benchmarks.worker import Job


class Recorder:
    """Several threads may run jobs at once."""

    def __init__(self, results: Results, saved: Path) -> None:
        self._results, self._saved = results, saved
        self._start, self._lock = time.monotonic(), threading.Lock()

    def run(self, job: Job, title: str = "A job") -> bool:
        """Says whether the job ran to its end. If not, a note says why."""
        try:
            for row in supervisor.run(job):
                with self._lock:
                    self._results.rows.append(row)
                    self.save()
                    print(f"{time.monotonic() - self._start:4.0f} s  {row.key}", file=sys.stderr)
        except supervisor.JobError as error:
            self._results.notes.append(f"{title} stopped: `{error}`")
            return False
        return True

    def save(self) -> None:
        self._saved.write_text(self._results.to_json(), encoding="utf-8")
