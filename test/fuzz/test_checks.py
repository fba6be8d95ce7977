"""The judge's comparisons, on values and modules made by hand."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fuzz.compare import Agreement, is_saved_by_fusing, is_within_rounding, overflows_either_way
from fuzz.generate import seeded_source
from fuzz.promises import with_promises_checked
from fuzz.writer import Array, Writer
from support.execute import Executable
from support.programs import mesh_of


@pytest.mark.parametrize("reorders", [False, True])
def test_special_values_agree_only_with_their_like(reorders):
    want = np.float32([np.nan, np.nan, np.nan, 1, 1, np.inf, np.inf, np.inf, np.inf, 1])
    got = np.float32([np.nan, 1, np.inf, np.nan, np.inf, np.inf, -np.inf, 3e38, np.nan, 1.00001])
    misses = Agreement(2e-4, reorders=reorders).misses(got, want)
    assert misses.tolist() == [0, 1, 1, 1, 1, 0, 1, 1, not reorders, 0]


def test_complex_infinities_agree_with_each_other_and_with_nothing_finite():
    got = np.complex64([complex(np.inf, 1.00001), complex(np.inf, np.nan), 1j])
    want = np.full(3, complex(np.inf, 1), np.complex64)
    assert Agreement(2e-4).misses(got, want).tolist() == [False, False, True]


def test_rounding_excuses_only_a_result_that_it_moves_as_far():
    want, got = np.float32([8, 8, 8, 8]), np.float32([0, 0, 0, np.nan])
    nearby = [np.float32([8, 8, 8, 8]), np.float32([4, 7, np.inf, 4])]
    assert is_within_rounding(got, want, nearby).tolist() == [True, False, False, False]
    assert not is_within_rounding(got, want, []).any()


def test_fusing_excuses_only_the_true_result_near_the_largest_float():
    want, wide = np.float32([np.inf] * 4 + [np.nan]), np.float64([3e38, 3e38, 1, 4e38, 3e38])
    got = np.float32([3e38, 2e38, 1, 3.4e38, 3e38])
    assert is_saved_by_fusing(got, want, wide, 2e-4).tolist() == [True, False, False, False, False]


def test_overflow_excuses_only_a_nan_for_an_infinity_past_the_largest_float():
    want, wide = np.float32([np.inf] * 5), np.float64([1e50, 1e50, 1e50, 1e38, np.inf])
    got = np.float32([np.nan, -np.inf, 3e38, np.nan, np.nan])
    assert overflows_either_way(got, want, wide).tolist() == [True, False, False, False, False]


def test_moved_zeros_keep_their_signs():
    assert Agreement(0, any_nan=True).misses(np.float32([0.0]), np.float32([-0.0])).all()


@pytest.mark.parametrize(
    ("promise", "broken"), [("unique_indices", [1, 3, 3]), ("indices_are_sorted", [1, 3, 0])]
)
def test_a_false_promise_spoils_the_result(promise, broken):
    scatter = jax.jit(lambda at: jnp.zeros(4, "int32").at[at].add(1, **{promise: True}))
    checked = Executable(with_promises_checked(scatter.lower(np.int32(broken)).as_text()), True)
    assert checked(np.int32([0, 1, 3]))[0].tolist() == [1, 1, 0, 1]
    assert 77 in checked(np.int32(broken))[0]


def test_the_indices_of_a_batch_need_no_order_among_them():
    scatter = jax.vmap(lambda row, at: row.at[at].add(1, indices_are_sorted=True))
    rows, at = np.zeros((2, 3), "int32"), np.int32([2, 0])
    text = jax.jit(scatter).lower(rows, at).as_text()
    assert "indices_are_sorted = true" in text
    checked = Executable(with_promises_checked(text), True)
    assert checked(rows, at)[0].tolist() == [[0, 0, 1], [1, 0, 0]]


def test_a_family_can_be_chosen():
    assert "kernel" in seeded_source(0, ["custom_partitioning"])
    with pytest.raises(ValueError, match="no family is called stencil"):
        seeded_source(0, ["stencil"])


def test_a_step_that_jax_cannot_differentiate_is_left_out():
    writer = Writer(min, mesh_of(x=2), "float32", frozenset(), [Array("a", (4,))])
    gradient = "jax.grad(lambda u: lax.fori_loop(0, {}, lambda _, c: c * c, u).sum())(a)"
    assert writer._shape([], gradient.format(2)) == (4,)
    assert writer._shape([], gradient.format("i")) == ()
