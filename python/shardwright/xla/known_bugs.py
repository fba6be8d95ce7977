"""XLA's bugs that shardwright works around.

`aborts.py` recognises them in a module, and `miscompilations.py` in a compiled program.
`test/analysis/test_known_bugs.py` shows each on the installed jaxlib, so a release that mends one
fails that test, and its workaround can go once no supported release needs it.
"""

from typing import NamedTuple

CLAMP_UPDATES = "dynamic_update_clamp"
MOVE_BITS = "sw-move-bits"
SHIELD_BRANCHES = "shield_branch_results"
SEPARATE_INT8 = "sw-separate-int8"
SEPARATE_UPDATES = "sw-separate-updates"
_ALL = ((0, 10), (0, 11), (0, 12))


class Bug(NamedTuple):
    name: str
    symptom: str
    workaround: str
    releases: tuple[tuple[int, int], ...] = _ALL
    """The supported releases of jaxlib that have it."""
    rewrite: str | None = None
    """The pass or pattern that is the workaround."""
    is_silent: bool = False
    """Whether it gives wrong values."""


KNOWN_BUGS = (
    Bug(
        "zero_signs",
        "Floats that are moved in a sum with zeros turn from -0.0 into 0.0",
        "`passes/workarounds/move_bits.py`, where `results_losing_signs` sees it",
        rewrite=MOVE_BITS,
        is_silent=True,
    ),
    Bug(
        "overwritten_source",
        "On CPUs, a fused update overwrites an array that it still reads",
        "`passes/workarounds/separate_updates.py`, where `overwrites_what_it_reads` sees it",
        rewrite=SEPARATE_UPDATES,
        is_silent=True,
    ),
    Bug(
        "saturated_int8",
        "On CPUs, 8-bit integer arithmetic that is fused with a reduction saturates and rounds",
        "`passes/workarounds/separate_int8.py`, where `saturates_int8` sees it",
        rewrite=SEPARATE_INT8,
        is_silent=True,
    ),
    Bug(
        "twin_names",
        "On CPUs, a kernel takes `dynamic_slice.3` for `dynamic-slice.3`: it is wrong, or refused",
        "`integration/restoring.py` compiles again without names, where `has_twin_names` sees it",
        is_silent=True,
    ),
    Bug(
        "chained_float8_updates",
        "On CPUs, float8 updates along a sharded dimension become one kernel. From jaxlib 0.12, "
        "each of them doubles its compile time",
        "`rewrite/float8_updates.py` puts barriers between them",
    ),
    Bug(
        "unclamped_update",
        "An update of one position of a sharded dimension is dropped if it is out of bounds",
        "The pattern clamps the start, and runs again once all shardings are settled",
        rewrite=CLAMP_UPDATES,
        is_silent=True,
    ),
    Bug(
        "lone_element",
        "A reduction of one element drops its initial value, unless that dimension is sharded",
        "The pattern drops it before any pass changes the sharding",
        rewrite="reduce_lone_element",
        is_silent=True,
    ),
    Bug(
        "window_padding",
        "A window skips its padding, but reads the initial value there if the dimension is sharded",
        "`rewrite/initial_values.py` pads with the neutral element",
        is_silent=True,
    ),
    Bug(
        "branch_shardings",
        "A conditional is rejected if its branches state different shardings for its only result",
        "`passes/workarounds/branch_results.py`",
        ((0, 11), (0, 12)),
        rewrite=SHIELD_BRANCHES,
    ),
    Bug(
        "trimming_pad",
        "The partitioner aborts on some pads that both spread and trim a sharded dimension",
        "`sw-partition` takes any region in which `spreads_and_trims` finds one, whatever it costs",
    ),
    Bug(
        "mixed_radix_reshard",
        "The partitioner aborts on some reshards between axes of 2 and 3 devices",
        "The helper process meets the abort first, and the original runs",
        ((0, 11), (0, 12)),
    ),
    Bug(
        "transposed_fft",
        "On CPUs, a Fourier transform is given a layout that it refuses when it runs",
        "The original runs, where `has_transposed_fft` sees it",
    ),
    Bug(
        "reshard_cache",
        "The partitioner takes a slightly trimmed array for the whole one, and fails to verify",
        "`rewrite/legalize.py` pins the shardings around the slice or pad that trims it",
    ),
    Bug(
        "outreaching_window",
        "The partitioner fails on a dilated convolution if it splits a result that is shorter "
        "than the window",
        "`rewrite/legalize.py` keeps the `outreaching_dims` whole",
    ),
    Bug(
        "dilated_windows",
        "A pooling, convolution or pad that puts holes into its operand or trims its start is "
        "wrong, or aborts, if it splits that dimension and the partitioner takes the operand whole",
        "`rewrite/legalize.py` keeps the `displaced_dims` whole",
        is_silent=True,
    ),
    Bug(
        "overlapping_windows",
        "The gradient of a max pooling is wrong on the first device, if a window along a sharded "
        "dimension spans two strides",
        "`sw-partition` takes it, or else `rewrite/legalize.py` keeps the `overlapping_dims` whole",
        is_silent=True,
    ),
    Bug(
        "straddling_pad",
        "A pad loses part of a short sharded operand that it puts across two blocks",
        "`rewrite/legalize.py` gathers the operand, if there are `straddling_dims`",
        is_silent=True,
    ),
    Bug(
        "early_window",
        "A pooling or its gradient is wrong on short blocks, if its windows begin in the padding "
        "and stop before the end",
        "`rewrite/legalize.py` keeps the `early_dims` whole",
        is_silent=True,
    ),
    Bug(
        "crossed_product",
        "A product mixes up blocks in some shardings that need a reshard",
        "`rewrite/legalize.py` pins it to `sound_shardings`",
        is_silent=True,
    ),
    Bug(
        "padded_kernel",
        "A convolution of a sharded image with a sharded kernel spreads NaN past its window",
        "`rewrite/legalize.py` pins it to `sound_shardings`",
        is_silent=True,
    ),
    Bug(
        "split_groups",
        "A grouped convolution is wrong, is rejected or aborts on many shardings of its groups",
        "`sw-partition` takes it, or else `rewrite/legalize.py` pins it to `sound_shardings`",
        is_silent=True,
    ),
    Bug(
        "crossed_gather",
        "The partitioner fails on a gather whose result splits both its points and a dimension "
        "that is whole in the operand, while a third axis splits the operand",
        "`rewrite/legalize.py` pins it to `sound_shardings`",
    ),
    Bug(
        "needless_stride",
        "The partitioner fails on a strided slice of one element, if its result is sharded",
        "`rewrite/legalize.py` drops the stride",
    ),
    Bug(
        "shrinking_reshape",
        "The partitioner reads stray memory, and mostly crashes, on a reshape to fewer dimensions "
        "that splits a sharded one unevenly",
        "`rewrite/legalize.py` keeps the rank while it splits the `split_dims`",
    ),
    Bug(
        "partitioner_on_sub_axes",
        "A `custom_partitioning` call takes part of a mesh axis, which JAX cannot name",
        "`rewrite/legalize.py` pins its operands and results to whole axes",
    ),
    Bug(
        "folded_sharding",
        "The partitioner fails on a manual region that was given the sharding of a folded `0 + x`",
        "`rewrite/shielding.py` puts an open constraint between them",
        ((0, 11), (0, 12)),
    ),
    Bug(
        "uneven_result",
        "A result is split unevenly, or over part of a mesh axis, which JAX cannot name",
        "`rewrite/legalize.py` leaves the result's sharding open",
        ((0, 11), (0, 12)),
    ),
    Bug(
        "uneven_argument",
        "An argument without a sharding takes part of a mesh axis from an uneven constraint on it",
        "`rewrite/legalize.py` states the argument's sharding, on whole axes",
    ),
)
