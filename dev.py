"""Run the example, the tests or the linters from a fresh clone. Needs only Python and pip.

Each command first installs what it needs into a virtual environment inside the clone.
"""

from __future__ import annotations

import argparse
import hashlib
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parent
# The package accepts any later release, but the project's own checks are for the tested ones.
TESTED_JAX = ("jax<=0.12.1", "jaxlib<=0.12.1")
# With these, glibc makes a use after free crash. Otherwise it reads another operation in silence.
ALLOCATOR = {"MALLOC_PERTURB_": "165", "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0"}
# The tests start hundreds of interpreters.
QUICK_START = {"PYTHONDONTWRITEBYTECODE": "", "OPENBLAS_NUM_THREADS": "1"}


class Environment:
    """A virtual environment, made on first use."""

    def __init__(self, name: str) -> None:
        self.folder = ROOT / name
        scripts = self.folder / ("Scripts" if os.name == "nt" else "bin")
        self.python = str(scripts / "python")
        self.variables = {"PATH": f"{scripts}{os.pathsep}{os.environ.get('PATH', '')}"}

    def run(self, *arguments: str, within: Sequence[str] = ()) -> bool:
        variables = {**os.environ, **self.variables}
        return subprocess.call([*within, self.python, *arguments], cwd=ROOT, env=variables) == 0

    def install(self, *requirements: str) -> None:
        """Does nothing if these were installed before and the project's needs are the same."""
        if not shutil.which(self.python):
            self._create()
        if not any(each.startswith("jax==") for each in requirements):
            requirements += TESTED_JAX
        needs = (ROOT / "pyproject.toml").read_bytes() + repr((ROOT, requirements)).encode()
        stamp = self.folder / f".installed-{hashlib.sha256(needs).hexdigest()[:16]}"
        if not stamp.exists():
            print(f"Installing {' '.join(requirements)} into {self.folder}", file=sys.stderr)
            self.pip("install", "--no-compile", *requirements)  # most modules are never imported
            stamp.touch()

    def pip(self, *arguments: str) -> None:
        pip = [self.python, "-m", "pip"]
        if not shutil.which("pip", path=Path(self.python).parent):
            pip = [sys.executable, "-m", "pip", "--python", self.python]
        if subprocess.call([*pip, "--quiet", "--disable-pip-version-check", *arguments], cwd=ROOT):
            sys.exit(f"dev.py: pip could not {' '.join(arguments)}")

    def _create(self) -> None:
        command = [sys.executable, "-m", "venv", str(self.folder)]
        if subprocess.run(command, capture_output=True).returncode:  # Debian splits off ensurepip
            subprocess.check_call([*command, "--without-pip"])


def example(arguments: argparse.Namespace, rest: list[str]) -> bool:
    """Run examples/heat.py. Further arguments go to it."""
    environment = Environment(".venv")
    environment.install("--editable", ".")
    return environment.run("examples/heat.py", *rest)


def test(arguments: argparse.Namespace, rest: list[str]) -> bool:
    """Run lit, then pytest. Further arguments go to pytest: `-m slow` runs the long tests."""
    name = f".venv-jax{arguments.jax}" if arguments.jax else ".venv"
    environment = Environment(f"{name}-wheel" if arguments.wheel else name)
    pins = [f"{name}=={arguments.jax}" for name in ("jax", "jaxlib") if arguments.jax]
    environment.install("--editable", ".[test]", *pins)
    if arguments.enzyme:
        # The package index lists every wheel of enzyme-ad as needing Python 3.11.
        environment.install("--ignore-requires-python", "--editable", ".[enzyme]", *pins)
    if arguments.wheel:
        _install_wheel(environment)
    environment.variables.update(ALLOCATOR | QUICK_START)
    options = ["--quiet", "-rfEs", "-nauto", "--maxprocesses=8", "-m", "not slow", *rest]
    suites = {
        "lit": ["-c", "from lit.main import main; main()", "-sv", "test", "examples"],
        "pytest": ["-m", "pytest", *options],
    }
    chosen = [arguments.only] if arguments.only else suites
    return _run_all(environment, [suites[name] for name in chosen])


def accelerators(arguments: argparse.Namespace, rest: list[str]) -> bool:
    """Run test/accelerators with the TPU and GPU compilers. It needs Linux, and no hardware."""
    environment = Environment(".venv-accelerators")
    environment.install("--editable", ".[gpu]" if arguments.without_tpu else ".[tpu,gpu]", "pytest")
    environment.variables.update(QUICK_START | {"SHARDWRIGHT_TEST_COMPILERS": "1"})
    # libtpu looks for cloud services when it loads, so the tests get no network.
    pytest = ["-m", "pytest", "--quiet", "-rfEs", "test/accelerators", *rest]
    pytest += ["-k", "not tpu"] * arguments.without_tpu
    return environment.run(*pytest, within=["unshare", "--map-root-user", "--net"])


def _install_wheel(environment: Environment) -> None:
    built = environment.folder / "dist"
    shutil.rmtree(built, ignore_errors=True)
    if not environment.run("-m", "build", "--quiet", "--no-isolation", "--outdir", str(built)):
        sys.exit("dev.py: the wheel did not build")
    environment.pip("install", "--force-reinstall", "--no-deps", str(next(built.glob("*.whl"))))
    environment.variables["SHARDWRIGHT_TEST_INSTALLED"] = "1"


def lint(arguments: argparse.Namespace, rest: list[str]) -> bool:
    """Check style, formatting, types and the direction of imports."""
    environment = Environment(".venv-lint")
    environment.install("--editable", ".[lint]")
    imports = "from importlinter.cli import lint_imports_command as main; main()"
    ruff = [["-m", "ruff", "check"], ["-m", "ruff", "format", "--check"]]
    return _run_all(environment, [*ruff, ["-m", "mypy"], ["-c", imports, "--no-logo"]])


def _run_all(environment: Environment, commands: list[list[str]]) -> bool:
    """One failure does not hide the next."""
    outcomes = [environment.run(*command) for command in commands]
    return all(outcomes)


def main() -> int:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit(f"dev.py: shardwright needs Python 3.11 or later, not {sys.version.split()[0]}")
    if not (ROOT / "python" / "shardwright" / "passes").is_dir():
        sys.exit("dev.py: this checkout has no symbolic links; clone with -c core.symlinks=true")
    parser = argparse.ArgumentParser(description=__doc__)
    choices = parser.add_subparsers(dest="name", required=True)
    for command in (example, test, accelerators, lint):
        choice = choices.add_parser(command.__name__, help=command.__doc__, allow_abbrev=False)
        choice.set_defaults(command=command)
        if command is accelerators:
            choice.add_argument("--without-tpu", action="store_true", help="only the GPU's tests")
        if command is test:
            choice.add_argument("--jax", metavar="VERSION", help="the release of JAX to test on")
            choice.add_argument("--enzyme", action="store_true", help="install enzyme-ad too")
            choice.add_argument("--wheel", action="store_true", help="test a built wheel")
            choice.add_argument("--only", choices=["lit", "pytest"], help="run one suite")
    arguments, rest = parser.parse_known_args()
    return 0 if arguments.command(arguments, rest) else 1


if __name__ == "__main__":
    sys.exit(main())
