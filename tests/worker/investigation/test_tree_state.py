import os
import random
import shutil
from contextlib import suppress

from oomedic_worker.investigation import tree_state
from oomedic_worker.investigation.folders import remove_folder
from oomedic_worker.investigation.tree_state import TreeState, stamps


def contents(root):
    def read(path):
        if path.is_symlink():
            return os.readlink(path)  # noqa: PTH115
        return path.is_file() and (path.read_bytes(), path.stat().st_mtime_ns)

    return {name: (stamp.mode, read(root / name)) for name, stamp in stamps(root).items()}


def meddle(root, chance):
    path = root.joinpath(*chance.choices("abc", k=chance.randint(1, 3)))
    deeds = (
        lambda: path.write_bytes(chance.randbytes(3)),
        lambda: path.mkdir(parents=True),
        lambda: path.symlink_to("nowhere/else"),
        lambda: path.chmod(chance.choice((0o700, 0o755))),
        lambda: path.rename(root / chance.choice("abc")),
        lambda: remove_folder(path),
        path.unlink,
    )
    with suppress(OSError):
        chance.choice(deeds)()


def built(folder, chance):
    source, root = folder / "source", folder / "root"
    source.mkdir(parents=True)
    for _ in range(30):
        meddle(source, chance)
    shutil.copytree(source, root, symlinks=True)
    as_source = stamps(root)
    for _ in range(10):
        meddle(root, chance)
    (root / "library").write_bytes(b"compiled")
    return root, TreeState(root, source, as_source, folder / "spares")


def test_whatever_trials_do_is_undone(tmp_path):
    for seed in range(25):
        root, state = built(tmp_path / str(seed), chance := random.Random(seed))
        before = contents(root)
        for _ in range(3):
            for _ in range(15):
                meddle(root, chance)
            (root / "library").write_bytes(b"replaced")
            assert state.restore()
            assert contents(root) == before, seed


def test_a_changed_file_too_large_to_have_a_spare_calls_for_a_new_build(tmp_path, monkeypatch):
    monkeypatch.setattr(tree_state, "_SPARES_BYTES", 4)
    root, state = built(tmp_path, random.Random(0))
    assert state.restore()
    (root / "library").write_bytes(b"other")
    assert not state.restore()
