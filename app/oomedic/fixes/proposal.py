"""A small change to one Python file, as `teardown` and `edit` propose it."""

from collections.abc import Sequence
from dataclasses import dataclass

from oomedic.diagnosis.workload import content_of
from oomedic.records.remedy import Diff, FixKind
from oomedic.sources.editing import Edit, Source
from oomedic.tree import Tree


@dataclass(frozen=True)
class File:
    tree: Tree
    path: str
    source: Source

    @classmethod
    def of(cls, tree: Tree, path: str) -> "File | None":
        source = Source.of(content_of(tree, path)) if path.endswith(".py") else None
        return cls(tree, path, source) if source else None

    def propose(self, kind: FixKind, edits: Sequence[Edit], summary: str, may_undo: str) -> Diff:
        changed = Tree(self.tree.root)
        changed.write(self.path, self.source.edited(edits))
        patch = changed.diff().decode(errors="replace")
        return Diff(origin=kind, patch=patch, summary=summary, may_undo=may_undo)
