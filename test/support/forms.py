"""The forms of emitted code, which are for large blocks or other machines, on small CPU blocks."""

import contextlib
import dataclasses
from unittest import mock

from shardwright.spmd import machines

_FIELDS = (
    "writes_edges shares_wraps repeats_halos widens_interiors merges_rows overlaps_interiors "
    "max_unrolled_ops stores_steps joins_stacks fuses_products"
).split()


def _like(machine):
    return {name: getattr(machine, name) for name in _FIELDS}


FORMS = {
    "cpu": {},
    "peeled": {"min_peeled_elements": 1, "strip_bytes": 1 << 14},
    "tpu": {"min_peeled_elements": 1, **_like(machines.TPU_V6E)},
    "gpu": _like(machines.H100),
}


@contextlib.contextmanager
def emitting(form):
    with mock.patch.object(machines, "CPU", dataclasses.replace(machines.CPU, **FORMS[form])):
        yield
