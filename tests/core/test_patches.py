import random
import subprocess

import pytest

from oomedic.errors import InputError
from oomedic.patches import apply_patch
from oomedic.tree import Tree

LINES = [b"a\n", b"b\r\n", b"-- c\n", b"++ d\n", b"\n", b"@@ -1 +1 @@\n", b"\\ e\n", b"f\rg\n"]


def text(rng):
    return b"".join(rng.choices(LINES, k=rng.randrange(30))) + rng.choice([b"", b"end"])


def files(root):
    return {p.relative_to(root).as_posix(): p.read_bytes() for p in root.rglob("*") if p.is_file()}


@pytest.mark.parametrize("seed", range(25))
def test_a_diff_applies_here_as_it_does_in_git(tmp_path, seed):
    rng = random.Random(seed)
    for name in ("changed.py", "with space.py", "gone.py"):
        (tmp_path / name).write_bytes(text(rng))
    made = Tree(tmp_path)
    for name in ("changed.py", "with space.py", "new/file.py"):
        made.write(name, text(rng))
    made.delete("gone.py")
    patch, again = made.diff(), Tree(tmp_path)
    apply_patch(again, patch)
    assert (again.edits, again.deleted) == (made.edits, ("gone.py",))
    wanted = {name: made.read(name) for name in ("changed.py", "with space.py", "new/file.py")}
    subprocess.run(["git", "apply", "--whitespace=nowarn"], input=patch, cwd=tmp_path, check=True)
    assert files(tmp_path) == wanted


def test_a_hunk_follows_its_lines_and_is_refused_where_they_changed(tmp_path):
    (tmp_path / "a.py").write_bytes(b"one\ntwo\nthree\n")
    made = Tree(tmp_path)
    made.write("a.py", b"one\n2\nthree\n")
    patch = made.diff()
    (tmp_path / "a.py").write_bytes(b"zero\none\ntwo\nthree\n")
    apply_patch(moved := Tree(tmp_path), patch)
    assert moved.read("a.py") == b"zero\none\n2\nthree\n"
    (tmp_path / "a.py").write_bytes(b"one\nTWO\nthree\n")
    with pytest.raises(InputError, match=r"does not apply at a\.py:1"):
        apply_patch(Tree(tmp_path), patch)


@pytest.mark.parametrize("path", ["../outside", ".git/hooks/pre-commit", "folder"])
def test_a_diff_creates_no_file_beyond_the_repositorys_own(tmp_path, path):
    (tmp_path / "folder").mkdir()
    patch = f"diff --git a/{path} b/{path}\nnew file mode 100644\n@@ -0,0 +1 @@\n+x\n"
    with pytest.raises(InputError):
        apply_patch(Tree(tmp_path), patch.encode())
