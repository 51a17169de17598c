"""What every edit shares: a refusal undoes it, and its lines are the file's as it was."""

import difflib
from collections.abc import Iterator
from contextlib import contextmanager

from oomedic.errors import InputError
from oomedic.knobs._read.setting import RefusedError
from oomedic.tree import Tree


@contextmanager
def undoing(tree: Tree, failure: str) -> Iterator[None]:
    """A refusal becomes an InputError, and leaves the tree as it was."""
    before = tree.edits
    try:
        yield
    except (RefusedError, InputError) as error:
        untouched = Tree(tree.root)
        for path in tree.edits:
            tree.write(path, before[path] if path in before else untouched.read(path))
        if isinstance(error, InputError):
            raise
        raise InputError(f"{error.site}: {failure}: {error.reason}") from None


def original_line(tree: Tree, path: str, line: int) -> int:
    old, new = Tree(tree.root).read(path).splitlines(), tree.read(path).splitlines()
    if len(old) == len(new):
        return line
    for kind, start, end, low, high in difflib.SequenceMatcher(None, old, new).get_opcodes():
        if low < line <= high:
            return max(1, min(start + line - low, start + 1 if kind == "insert" else end))
    return line
