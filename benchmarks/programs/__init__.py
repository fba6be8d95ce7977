"""Sharded JAX programs as users write them. Each group is a module with a list, `PROGRAMS`."""

import importlib.util

GROUPS = {
    "moves": None,
    "stencils": None,
    "idioms": None,
    "fluid": "jax_cfd",
    "ocean": "veros",
    "solvers": None,
    "apps": None,
    "layers": None,
    "models": "flax",
    "reported": None,
    "heavy": None,
    "meshes": None,
}
"""Each group, and the package that it needs besides JAX."""

NEEDS = {
    "apps": {
        **dict.fromkeys(("cfd_periodic", "cfd_walls", "cfd_cg", "cfd_spectral"), "jax_cfd"),
        "exponax_ks": "exponax",
        "dinosaur": "dinosaur",
        "diffrax": "diffrax",
    }
}
"""The packages that single programs need."""

ANY_SIZE = ("stencils", "fluid")
"""The groups whose programs and experts may be `shrunk`."""

WHOLE_PROGRAMS = ("solvers", "apps", "models")
BEYOND_STENCILS = ("solvers", "apps", "layers", "models", "reported", "heavy")


def is_installed(package: str | None) -> bool:
    return package is None or importlib.util.find_spec(package) is not None


def unavailable(group: str) -> dict[str, str]:
    """The programs of a group that cannot run, each with the package that it lacks."""
    return {name: need for name, need in NEEDS.get(group, {}).items() if not is_installed(need)}
