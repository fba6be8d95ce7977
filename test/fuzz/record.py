"""The verdicts of a campaign. Kept in a file, they let a run of many hours stop and go on."""

import hashlib
import json
import threading
from dataclasses import asdict

from fuzz.judge import Judgement


def digest(source):
    return hashlib.sha256(source.encode()).hexdigest()


class Record:
    """The file has one JSON object in each line. With no path, nothing is kept."""

    def __init__(self, path=None):
        self._path, self._lock = path, threading.Lock()
        self.verdicts = {}
        """By the digest of the program."""
        self.names = set()
        if path and path.exists():
            for entry in map(json.loads, path.read_text(encoding="utf-8").splitlines()):
                self._enter(entry)

    def add(self, name, source, verdict):
        entry = {"name": name, "digest": digest(source), "verdict": asdict(verdict)}
        with self._lock:
            self._enter(entry)
            if self._path:
                self._path.parent.mkdir(parents=True, exist_ok=True)
                with self._path.open("a", encoding="utf-8") as file:
                    print(json.dumps(entry), file=file)

    def _enter(self, entry):
        self.verdicts[entry["digest"]] = Judgement(**entry["verdict"])
        self.names.add(entry["name"])
