import ast
import sys
import venv
from pathlib import Path

import pytest

import oomedic_probe
from oomedic.sizes import MIB
from support.trials import Project

CHILD = "import buffers, time; held = buffers.take(3000); time.sleep(0.1); held.close()"


def test_the_probe_is_python_3_9_and_needs_only_the_standard_library():
    for path in Path(oomedic_probe.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(), feature_version=(3, 9))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                package = (getattr(node, "module", None) or node.names[0].name).partition(".")[0]
                allowed = {"oomedic_probe", *["pytest"] * (path.name == "plugin.py")}
                assert package in sys.stdlib_module_names | allowed, path.name


@pytest.mark.parametrize("version", ["3.9", "3.13"])
def test_the_probe_measures_a_child_in_another_python(tmp_path, version):
    found = [
        *Path.home().glob(f".pyenv/versions/{version}.*/bin/python"),
        *Path("/usr/bin").glob(f"python{version}"),
    ]
    if not found:
        pytest.skip(f"needs Python {version}")
    source = f"def test_it(): subprocess.run([{str(found[0])!r}, '-c', {CHILD!r}], check=True)"
    seen = Project(tmp_path, source).run()
    assert (seen.outcome, seen.memory.missed) == ("passed", ())
    assert 3000 * MIB < seen.memory.peak_bytes < 3100 * MIB
    assert seen.memory.timeline


def test_a_python_without_memray_borrows_the_workers_and_nothing_else(tmp_path):
    venv.create(tmp_path / "bare")
    check = "import sys; assert not {'typing_extensions', 'rich'} & set(sys.modules); "
    check += "import importlib.util as u; assert not u.find_spec('pydantic'); "
    command = [str(tmp_path / "bare/bin/python"), "-c", check + CHILD]
    seen = Project(tmp_path, f"def test_it(): subprocess.run({command!r}, check=True)").run()
    assert (seen.outcome, seen.memory.limits) == ("passed", ())
    assert seen.memory.sites[0].peak_bytes == 3000 * MIB
