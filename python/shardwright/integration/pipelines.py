"""Checking the `pipeline=` that a user gives."""

import os
from typing import TypeAlias

from shardwright.rewrite.presets import PRESETS

PipelineChoice: TypeAlias = str | os.PathLike[str]


def checked_pipeline(pipeline: PipelineChoice) -> str:
    """The name of a preset, or a pipeline string that can run here. A lock file is read now."""
    if isinstance(pipeline, str) and pipeline in PRESETS:
        return pipeline

    from shardwright.rewrite.pipeline import shortest_name  # loads every pass

    return shortest_name(pipeline)
