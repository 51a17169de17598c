"""What a set-up command installs goes to the trial, and not to the user's Python."""

import site
import subprocess
import sys
from pathlib import Path

import pytest

from oomedic_worker.investigation.runner import Runner
from oomedic_worker.investigation.trial import SetupError, run_setup
from support.kernels import LANDLOCK, NAMESPACES, without
from support.trials import LIMIT, Project

# A build backend that needs no download. Like setuptools', its editable wheel holds a .pth file.
BACKEND = """
import os, zipfile

def build_editable(folder, *_, **__):
    files = {
        "engine.pth": os.getcwd() + "/source",
        "engine-1.dist-info/METADATA": "Metadata-Version: 2.1\\nName: engine\\nVersion: 1",
        "engine-1.dist-info/WHEEL": "Wheel-Version: 1.0\\nRoot-Is-Purelib: true",
        "engine-1.dist-info/entry_points.txt": "[console_scripts]\\nengine = engine:main",
    }
    files["engine-1.dist-info/RECORD"] = "".join(f"{name},,\\n" for name in files)
    with zipfile.ZipFile(f"{folder}/engine-1-py3-none-any.whl", "w") as wheel:
        for name, text in files.items():
            wheel.writestr(name, text)
    return "engine-1-py3-none-any.whl"
"""
PYPROJECT = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]'
INSTALL = ("-m", "pip", "install", "-q", "--no-index", "--no-build-isolation", "-e", ".")
TEST = "def test_it(): assert subprocess.check_output('engine') == b'ours\\n'"


def project_in(folder, name):
    project = Project(folder, TEST, backend=BACKEND)
    project.write("pyproject.toml", PYPROJECT)
    project.write("source/engine.py", f"def main(): print({name!r})")
    return project


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    """A user's environment, in which their own clone is installed in editable mode."""
    folder = tmp_path_factory.mktemp("user")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "venv"], check=True)
    (packages,) = folder.glob("venv/lib/*/site-packages")
    (packages / "tools.pth").write_text("\n".join(site.getsitepackages()))
    install = [folder / "venv/bin/python", *INSTALL]
    subprocess.run(install, cwd=project_in(folder, "theirs").path, check=True)
    return folder / "venv"


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize("lacking", [(), (NAMESPACES,), (NAMESPACES, LANDLOCK)], ids=str)
def test_pip_installs_for_the_trial_alone(tmp_path, environment, lacking):
    project, before = project_in(tmp_path, "ours"), contents(environment)
    python = str(environment / "bin/python")
    runner = Runner(memory_limit_bytes=LIMIT, wrapper=without(*lacking) if lacking else ())
    path = {"PATH": f"{environment}/bin:/usr/bin:/bin"}
    config = project.config(python=python, setup=(python, *INSTALL), env=path, stacks=False)
    run_setup(project.path, config, runner=runner, log=tmp_path / "setup.txt")
    assert project.run(config=config, runner=runner).outcome == "passed"
    assert contents(environment) == before


def test_without_a_layer_any_other_installer_is_refused(tmp_path, environment):
    project, before = Project(tmp_path), contents(environment)
    config = project.config(setup=("rm", str(environment / "bin/engine")))
    with pytest.raises(SetupError, match="Permission denied"):
        runner = Runner(wrapper=without(NAMESPACES))
        run_setup(project.path, config, runner=runner, log=tmp_path / "setup.txt")
    assert contents(environment) == before
