"""The built-in machines. The accelerators' figures come from data sheets, and are not measured.

A link's bandwidth is that of one direction. Memory is taken to be written at half the published
bandwidth, since a copy also reads. No sheet gives latencies: those are round figures.
"""

from dataclasses import replace

from shardwright.spmd.cost import Link, Machine

# Nobody shards over virtual devices, so this is one core for each process, on 10 Gbit Ethernet.
CPU = Machine(
    name="cpu",
    link=Link(latency=26_000, bandwidth=1_250),
    memory_bandwidth=8_000,
    throughput=32_000,
    launch=500,
    hoists_collectives=True,
    widens_float8=True,
    message_updates=8_192,
    min_peeled_elements=16_384,
    max_peeled_ops=160,
    shares_wraps=True,
    merges_rows=True,
    stores_steps=True,
    strip_bytes=1 << 20,
    max_shifted_taps=49,
)
# For a platform that has no table of its own.
ACCELERATOR = Machine(
    name="accelerator",
    merges_slices=True,
    link=Link(latency=5_000, bandwidth=50_000),
    memory_bandwidth=1_000_000,
    throughput=50_000_000,
    launch=2_000,
    message_updates=32_768,
    min_peeled_elements=1 << 20,
    max_peeled_ops=640,
    max_shifted_taps=0,
)
# The SXM part: NVLink carries 900 GB/s in both directions, HBM 3.35 TB/s, and float32 67 TFLOPS.
H100 = replace(
    ACCELERATOR,
    name="h100",
    link=Link(latency=5_000, bandwidth=450_000),
    memory_bandwidth=1_675_000,
    throughput=67_000_000,
    repeats_halos=True,
    writes_edges=False,
    merges_rows=True,
    joins_stacks=True,
    max_unrolled_ops=160,
    max_shifted_taps=81,
)
# An export may run on any GPU, and shifts were timed against the convolutions of only one.
GPU = replace(H100, name="gpu", max_shifted_taps=0)
# Four ports share 1,600 Gbit/s, and HBM gives 819 GB/s. A product in float32 takes six passes of
# the matrix unit, which does 197 TFLOPS in bfloat16.
TPU_V5E = replace(
    ACCELERATOR,
    name="tpu-v5e",
    link=Link(latency=2_000, bandwidth=50_000),
    memory_bandwidth=410_000,
    throughput=33_000_000,
    launch=500,
    splits_top_k=True,
    widens_interiors=True,
    fuses_products=True,
    overlaps_interiors=True,
    min_peeled_width=1024,
    writes_edges=False,
    max_unrolled_ops=160,
)
# The same sheet says 3,200 Gbit/s, 1,600 GB/s and 918 TFLOPS.
TPU_V6E = replace(
    TPU_V5E,
    name="tpu-v6e",
    link=Link(latency=2_000, bandwidth=100_000),
    memory_bandwidth=800_000,
    throughput=153_000_000,
)


def built_in() -> dict[str, Machine]:
    return {machine.name: machine for machine in (CPU, H100, GPU, TPU_V5E, TPU_V6E, ACCELERATOR)}


def machine_for(platform: str | None, device_kind: str = "") -> Machine:
    """The table that suits a platform. `device_kind` is JAX's, such as "TPU v5 lite"."""
    if platform in (None, "cpu"):
        return CPU
    if platform == "tpu":
        return TPU_V5E if device_kind.startswith(("TPU v5 lite", "TPU v5e")) else TPU_V6E
    if platform in ("gpu", "cuda", "rocm"):
        return H100 if device_kind else GPU
    return ACCELERATOR
