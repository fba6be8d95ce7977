"""A wheel, an sdist and a git URL, each installed outside the checkout, do the main job."""

import os
import shutil
import subprocess
from importlib.util import find_spec

import pytest

from support.census import census
from support.observe import ROOT, python

pytestmark = pytest.mark.skipif(
    not all(map(find_spec, ["build", "pip", "setuptools"])), reason="needs the build tools"
)

PROGRAM = """
import sys, jax, numpy as np
mesh = jax.sharding.Mesh(np.reshape(jax.devices(), (2, 4)), ("x", "y"))
u = jax.device_put(np.ones((16, 32), "f"), jax.NamedSharding(mesh, jax.P("x", "y")))
print(jax.jit(lambda u: u.at[1:-1].add(u[2:] + u[:-2])).lower(u).compile().as_text())
assert sys.modules["shardwright.passes"].__file__.startswith(sys.argv[1])
"""


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """A copy of the sources, so that building leaves nothing behind in the real ones."""
    folder = tmp_path_factory.mktemp("a checkout")
    ignore = shutil.ignore_patterns("__pycache__", "*.egg-info")
    for name in ("python", "passes"):
        shutil.copytree(ROOT / name, folder / name, symlinks=True, ignore=ignore)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, folder)
    return folder


def built(checkout, kind, folder):
    python("-m", "build", "--no-isolation", f"--{kind}", "--outdir", folder, checkout)
    (archive,) = folder.iterdir()
    return archive


def committed(checkout):
    if not shutil.which("git"):
        pytest.skip("needs git")
    author = ["-c", "user.name=test", "-c", "user.email=", "-c", "commit.gpgsign=false"]
    for command in (["init"], ["add", "."], [*author, "commit", "--message=sources"]):
        subprocess.run(["git", *command], cwd=checkout, check=True, capture_output=True)
    return f"git+{checkout.as_uri()}"


def files(package):
    found = os.walk(package, followlinks=True)
    return {os.path.relpath(f"{at}/{name}", package) for at, _, names in found for name in names}


@pytest.mark.parametrize("kind", ["git", "sdist", "wheel"])
@pytest.mark.slow
def test_installed_from(kind, checkout, tmp_path):
    source = committed(checkout) if kind == "git" else built(checkout, kind, tmp_path / "dist")
    site = tmp_path / "site"
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--no-compile", "--no-cache-dir"]
    python("-m", "pip", "install", *offline, "--target", site, source, PYTHONPATH=None)

    assert files(site / "shardwright") == files(checkout / "python" / "shardwright")
    assert (site / "bin" / "shardwright-opt").exists()
    (tmp_path / "program.py").write_text(PROGRAM)
    command = [site / "bin" / "shardwright", "run", "program.py", site]
    assert str(census(python(*command, cwd=tmp_path, PYTHONPATH=site).stdout)) == "1 / 32"
