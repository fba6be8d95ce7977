"""Pointing from JAX's errors to what shardwright offers."""

import re

_BLAMES_AXIS_TYPES = re.compile(r"\bExplicit\b|of type (AxisType\.)?Auto")
_AUTO = (
    "On a mesh with Explicit axes, JAX refuses this while tracing, before any rewrite can run. "
    "Wrap the function in shardwright.auto, as in shardwright.jit(shardwright.auto(f)), and it "
    "traces as written."
)
_MAP = "In place of lax.map over a sharded leading axis, use shardwright.map."
_CLOSURE = (
    "The function closes over a sharded value that is itself being traced, as under jax.grad, or "
    "uses a jax.Ref from outside. Pass that value as an argument, in an ordinary array."
)
_OPT_IN = (
    "On a mesh with Explicit axes, this jit refuses the function. For a report on it, pass the "
    "plain function or shardwright.jit(f), or put shardwright.rewritten below the jit."
)
_MIXED = (
    "This step needs the shardings that types show on Explicit axes. Wrap only the NumPy-style "
    "part of the function in shardwright.auto."
)


def add_explicit_mesh_hint(error: Exception) -> None:
    """Add a note if JAX refused an operation because an Explicit axis shards its operand."""
    if _is_refusal(error):
        _note(error, f"{_AUTO} {_MAP}" if _is_of_loop(error) else _AUTO)


def add_report_hint(error: Exception) -> None:
    """The same, for a jitted function that was given to a report and does not opt in."""
    if _is_refusal(error):
        _note(error, _OPT_IN)


def _is_refusal(error: Exception) -> bool:
    # JAX does not export this class.
    return _is_of_loop(error) or type(error).__name__ == "ShardingTypeError"


def _is_of_loop(error: Exception) -> bool:
    message = str(error) if isinstance(error, ValueError) else ""
    return message.startswith("0th dimension of") and "should be replicated" in message


def explain_second_failure(error: Exception, refusal: Exception) -> None:
    """`refusal` came on Explicit axes, and `error` when the function was traced with Auto ones."""
    first = str(refusal).partition("\n")[0]
    if not (_BLAMES_AXIS_TYPES.search(message := str(error)) or _is_refusal(error)):
        return  # the function's own mistake
    if first != message.partition("\n")[0]:
        _note(error, f"shardwright traced with Auto axes, because on Explicit ones: {first}")
        _note(error, _CLOSURE if "should match the aval mesh" in message else _MIXED)


def specs_from_types(refusal: Exception) -> str:
    first = str(refusal).partition("\n")[0]
    return (
        "A shard_map in this function splits none of its inputs. If it takes its in_specs from "
        "jax.typeof, that is because types show no sharding on Auto axes. Spell the in_specs out, "
        "with PartitionSpec() for a replicated input, or wrap only the NumPy-style part of the "
        "function in shardwright.auto.\n"
        f"shardwright traced with Auto axes, because on Explicit ones: {first}"
    )


def _note(error: Exception, note: str) -> None:
    if note not in getattr(error, "__notes__", ()):
        error.add_note(note)
