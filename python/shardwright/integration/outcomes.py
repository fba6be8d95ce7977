"""Keeping what was made of a module in JAX's persistent cache, so that no pass runs again.

JAX never replaces an entry, and a writer that is killed leaves half of one. So each outcome has a
few slots: a reader takes the first that is whole, and a writer the first that is empty.
"""

import contextlib
import functools
import hashlib
import json
import os
import sys
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from shardwright import settings
from shardwright.errors import Error, InputError, warn, warnings_given
from shardwright.integration import private
from shardwright.integration.machines import process_machine
from shardwright.integration.tables import shown
from shardwright.ir.mlir import Module
from shardwright.ir.modules import module_bytecode, parse_module
from shardwright.rewrite.presets import PRESETS
from shardwright.version import __version__

_SLOTS = 4
_REGISTRY = "shardwright.rewrite.registry"


class Outcome(NamedTuple):
    module: Module
    """What XLA is given."""
    dropped: str | None


@dataclass(frozen=True)
class CachedOutcome:
    """The place in the cache for the outcome of one compilation."""

    backend: Any
    original: Module
    devices: Any
    options: Any
    pipeline: str
    constants: Sequence[Any]

    def recall_or_rewrite(
        self, compile_: Callable[[Module], Any], rewrite: Callable[[], tuple[Any, Outcome | None]]
    ) -> tuple[Any, Outcome]:
        """The executable, and what it was compiled from.

        On a miss, `rewrite` gives both. It gives no outcome if it could not try.
        """
        warned = warnings_given.get()
        known, empty_slot = self._read()
        if known is not None:
            return compile_(known.module), known
        executable, outcome = rewrite()
        if outcome is None:
            return executable, Outcome(self.original, None)
        if empty_slot is not None and warnings_given.get() == warned:  # a failure is no verdict
            self._write(empty_slot, outcome)
        return executable, outcome

    def _read(self) -> tuple[Outcome | None, str | None]:
        """The outcome, or else the slot that it should go to, if there is one."""
        with _only_warning("read"):
            store = private.persistent_cache(self.backend)
            if store is None or (key := self._key()) is None:
                return None, None
            for slot in (f"shardwright-{key}-{number}" for number in range(_SLOTS)):
                if (entry := store.get(slot)) is None:
                    return None, slot
                if (outcome := self._decode(entry)) is not None:
                    return outcome, None
        return None, None

    def _write(self, slot: str, outcome: Outcome) -> None:
        """As with JAX's own entries, only the first process writes."""
        if private.key_value_store()[1] != 0:
            return
        code = b"" if outcome.module is self.original else module_bytecode(outcome.module)
        entry = zlib.compress(json.dumps(outcome.dropped).encode() + b"\n" + code, level=1)
        with _only_warning("write to"):
            private.persistent_cache(self.backend).put(slot, entry)

    def _decode(self, entry: bytes) -> Outcome | None:
        """None if it is damaged, which zlib's checksum shows."""
        try:
            dropped, _, code = zlib.decompress(entry).partition(b"\n")
            return Outcome(parse_module(code) if code else self.original, json.loads(dropped))
        except (zlib.error, ValueError, InputError):
            return None

    def _key(self) -> str | None:
        """None if a rewrite has no version that would tell of a change."""
        builds = sorted(set(_other_builds(self.pipeline)))
        if any(version == "unversioned" for _, version in builds):
            return None
        # JAX's key covers the module with the machine that it asks for, jaxlib, flags and devices.
        theirs = private.persistent_key(self.original, self.devices, self.options, self.backend)
        ours = [self.pipeline, process_machine(), settings.audits(), _own_build(), builds]
        key = hashlib.sha256(json.dumps([theirs, *ours]).encode())
        for place, is_shown in enumerate(shown(self.constants, self.pipeline)):
            if is_shown:
                key.update(b"%d:%s" % (place, np.asarray(self.constants[place]).tobytes()))
        return key.hexdigest()


@contextlib.contextmanager
def _only_warning(verb: str) -> Iterator[None]:
    """As in JAX, a cache that fails does not stop the program. A remote one may raise anything."""
    try:
        yield
    except (Error, Warning):
        raise
    except Exception as error:
        warn(f"shardwright cannot {verb} the persistent cache: {error}")


def _other_builds(pipeline: str) -> Iterator[tuple[str, str]]:
    """Those of plugins and providers. For a preset, no pass is loaded to find them."""
    for owner in (entry.dist for entry in settings.plugin_entry_points()):
        yield (owner.name, owner.version) if owner else ("", "unversioned")
    if _REGISTRY in sys.modules or pipeline not in PRESETS:  # else nothing can have been added
        from shardwright.rewrite import availability

        found = availability.plugin_builds() if pipeline in PRESETS else availability.builds()
        yield from ((build.name, build.version) for build in found)


@functools.cache
def _own_build() -> str:
    """By the source, since a checkout changes without a new version."""
    digest = hashlib.sha256(__version__.encode())
    for folder, _, names in sorted(os.walk(Path(__file__).parents[1], followlinks=True)):
        for name in sorted(name for name in names if name.endswith(".py")):
            digest.update(Path(folder, name).read_bytes())
    return digest.hexdigest()
