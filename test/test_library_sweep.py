"""The sweep of JAX's libraries, which writes `docs/results/library.md`."""

import pytest

from benchmarks.library.__main__ import main
from benchmarks.library.calls import Call, calls_of
from benchmarks.library.measure import Outcome
from benchmarks.library.page import page
from benchmarks.library.reasons import UNKNOWN
from support.observe import ROOT, python


@pytest.mark.slow
def test_it_tells_local_calls_from_mended_ones_and_from_gathers():
    names = "jax.numpy.sin", "isin", "jax.numpy.linalg.tensorinv"
    assert python("-m", "benchmarks.library", *names, cwd=ROOT).stdout.splitlines() == [
        "jax.numpy.isin(k, np.array([4, 7])): 8 -> 0 blocks, stays sharded",
        "jax.numpy.sin(x): 0 -> 0 blocks, stays sharded",
        "jax.numpy.linalg.tensorinv(matrix, 1): 64 -> 64 blocks, FALLS SHORT",
    ]


def test_arguments_are_guessed_from_the_signature():
    found = [calls_of("jax.numpy", name) for name in ("hypot", "left_shift", "arange")]
    assert [[call.text for call in calls] for calls in found] == [
        ["hypot(x, y)"],
        ["left_shift(k, k)"],
        [],
    ]


def test_the_page_places_every_function():
    def one(name, stock, ours):
        return {("jax.numpy", name): {Call("jax.numpy", name, "x"): (stock, ours)}}

    findings = one("sin", Outcome(), Outcome()) | one("ravel", Outcome(8), Outcome(1))
    findings |= one("sort", Outcome(64), Outcome(failure="crashes"))
    text = page(findings | {("jax.numpy", "eye"): {}, ("jax.numpy", "trim_zeros"): {}})
    assert "| `ravel(x)` | Yes | 1 | 8 |\n| `sort(x)` | **No** | crashes | 64 |" in text
    assert "send nothing: `sin`" in text and "read no array: `eye`" in text
    assert "Not measured: `trim_zeros`" in text and f"`sort`: {UNKNOWN}." in text


def test_a_call_that_gathers_is_given_its_reason():
    findings = {
        ("jax.numpy.linalg", name): {Call("jax.numpy.linalg", name, "matrix"): (Outcome(64),) * 2}
        for name in ("det", "inv", "matrix_power")
    }
    text = page(findings)
    assert "`det`, `inv`: one dense matrix" in text and "`matrix_power`: each block of a" in text


@pytest.mark.parametrize(
    ("arguments", "cause"), [(["rol"], "is called 'rol'"), (["roll", "--page"], "takes no names")]
)
def test_bad_arguments_are_named(arguments, cause, capsys):
    with pytest.raises(SystemExit):
        main(arguments)
    assert cause in capsys.readouterr().err
