"""Reads the diffs that `Tree.diff` writes, and applies them where their lines have moved to."""

import re
from dataclasses import dataclass, field

from oomedic.errors import InputError
from oomedic.tree import Tree, split_lines

_FILE = re.compile(rb"diff --git a/(.+) b/\1\n")
_HUNK = re.compile(rb"@@ -(\d+)(?:,(\d+))? \+\d+(?:,\d+)? @@.*\n")


@dataclass
class Hunk:
    # The index of its first old line.
    start: int
    old: list[bytes] = field(default_factory=list)
    new: list[bytes] = field(default_factory=list)


@dataclass
class FilePatch:
    path: str
    created: bool = False
    deleted: bool = False
    hunks: list[Hunk] = field(default_factory=list)


def parse_patch(patch: bytes) -> list[FilePatch]:
    files: list[FilePatch] = []
    sides: list[list[bytes]] = []
    for number, line in enumerate(split_lines(patch), 1):
        hunks = files[-1].hunks if files else []
        if named := _FILE.fullmatch(line):
            files.append(FilePatch(named[1].decode(errors="surrogateescape")))
        elif files and (header := _HUNK.fullmatch(line)):
            hunks.append(Hunk(int(header[1]) - (header[2] != b"0")))
            sides = []
        elif hunks and line[:1] in b" +-":
            old, new = hunks[-1].old, hunks[-1].new
            sides = {b" ": [old, new], b"-": [old], b"+": [new]}[line[:1]]
            for side in sides:
                side.append(line[1:])
        elif hunks and line.startswith(b"\\"):
            for side in sides:
                side[-1] = side[-1].removesuffix(b"\n")
        elif files and not hunks and line.startswith((b"new file ", b"deleted file ")):
            files[-1].created, files[-1].deleted = line.startswith(b"n"), line.startswith(b"d")
        elif not (files and not hunks and line.startswith((b"--- ", b"+++ ", b"index "))):
            raise InputError(f"line {number} of the diff cannot be read")
    return files


def apply_patch(tree: Tree, patch: bytes) -> None:
    for file in parse_patch(patch):
        if file.created == tree.exists(file.path):
            state = "is already there" if file.created else "is gone"
            raise InputError(f"the diff does not apply: {file.path} {state}")
        lines = [] if file.created else split_lines(tree.read(file.path))
        moved = 0
        for hunk in file.hunks:
            at = _find(lines, hunk.old, hunk.start + moved)
            if at is None:
                raise InputError(f"the diff does not apply at {file.path}:{hunk.start + 1}")
            lines[at : at + len(hunk.old)] = hunk.new
            moved = at - hunk.start + len(hunk.new) - len(hunk.old)
        if not file.deleted:
            tree.write(file.path, b"".join(lines))
        elif lines:
            raise InputError(f"the diff does not apply: {file.path} has other lines now")
        else:
            tree.delete(file.path)


def _find(lines: list[bytes], wanted: list[bytes], near: int) -> int | None:
    starts = range(len(lines) - len(wanted) + 1)
    found = (at for at in starts if lines[at : at + len(wanted)] == wanted)
    return min(found, key=lambda at: abs(at - near), default=None)
