"""The pipelines that have a name."""

from collections.abc import Sequence

IF_PROFITABLE = "sw-if-profitable"
"""An anchor that undoes the passes nested in it, unless one of them reduced communication."""
INLINE = "sw-inline"
GATHER_ARGUMENTS = "sw-gather-arguments"
"""Only the audit can tell whether this pass pays."""

_STAGES = (
    "sw-scans",
    "sw-normalize",
    "sw-leaves",
    "sw-regroup",
    "sw-loops",
    "sw-broadcasts",
    "sw-projections",
    "sw-unflatten",
    "sw-shifts",
    "sw-indexing",
    "sw-whole-axis",
    "sw-transforms",
    "sw-spectra",
    "sw-results",
    "sw-layouts",
    "sw-partition",
    "sw-partial-sums",
    "sw-reshards",
    "sw-collectives",
)


_LEFT_TO_LATER = {
    "sw-regroup": ["projections=false"],
    # `sw-partition` puts the lowerings of these passes inside its own regions.
    "sw-indexing": ["lowerings=false"],
    "sw-whole-axis": ["lowerings=false"],
}


def _preset(*options: str, first: Sequence[str] = ()) -> str:
    def spelled(stage: str) -> str:
        own = [*options, *_LEFT_TO_LATER.get(stage, ())]
        return f"{stage}{{{' '.join(own)}}}" if own else stage

    stages = ",".join([INLINE, *first, *map(spelled, _STAGES)])
    return f"sw-lower-enzymexla,{IF_PROFITABLE}({stages})"


PRESETS = {
    "default": _preset(first=["sw-bands"]),
    "exact": _preset("exact=true"),
    "finite": _preset(first=["sw-bands{finite=true}"]),
    "none": "",
}
