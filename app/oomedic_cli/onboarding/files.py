"""A repository's files, as `init` looks through them."""

import codecs
import os
import re
from pathlib import Path

from oomedic.errors import InputError, OomedicError
from oomedic.tree import Tree
from oomedic_worker.investigation.checkout import git

_TEST_FILE = re.compile(r"(?:^|/)(?:test_[^/]*|[^/]*_test)\.py$")
# Other people's code says nothing about this repository's tests.
_FOREIGN = {".git", ".tox", ".venv", "venv", "node_modules", "site-packages"}
_FOREIGN |= {"3rdparty", "third_party", "third-party", "vendor"}


class Files:
    def __init__(self, root: Path) -> None:
        self.tree = Tree(root)
        listed = _listed_by_git(self.tree.root) or _walked(self.tree.root)
        self.paths = sorted(
            path for path in set(listed) if path.isprintable() and not _FOREIGN & {*path.split("/")}
        )
        self.tests = self.matching(_TEST_FILE)

    def matching(self, pattern: re.Pattern[str]) -> list[str]:
        return [path for path in self.paths if pattern.search(path)]

    def text(self, path: str) -> str:
        """Empty if the file cannot be read: one odd file must not stop the survey."""
        try:
            return decode(self.tree.read(path)) if self.tree.exists(path) else ""
        except InputError:
            return ""


def decode(content: bytes) -> str:
    wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = content.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError:
        text = content.decode("latin-1")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def top_level(directory: Path) -> Path:
    """The root of the git work tree that `directory` is in, else `directory`."""
    found = _git(directory, "rev-parse", "--show-toplevel")
    return Path(found) if found else directory


def is_committed(root: Path, path: str) -> bool:
    """Whether git could bring the file back as it is now."""
    committed = _git(root, "rev-parse", "--verify", f"HEAD:./{path}")
    return bool(committed) and committed == _git(root, "hash-object", "--", path)


def is_on_enterprise_server(root: Path) -> bool:
    remote = _git(root, "remote", "get-url", "origin")
    host = re.match(r"(?:[\w+]+://)?(?:[^@/]*@)?([\w.-]+\.[A-Za-z]+)[:/]", remote)
    return bool(host and not re.search(r"(?:^|\.)(?:github|ghe)\.com$", host[1].lower()))


def _listed_by_git(root: Path) -> list[str]:
    listed = _git(root, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    return listed.split("\0")[:-1]


def _git(directory: Path, *arguments: str) -> str:
    """Empty where there is no git, or no repository: `init` needs neither."""
    try:
        return git(directory, *arguments)
    except OomedicError:
        return ""


def _walked(root: Path) -> list[str]:
    paths: list[str] = []
    for directory, children, names in os.walk(root):
        children[:] = [child for child in children if child not in _FOREIGN]
        paths += ((Path(directory) / name).relative_to(root).as_posix() for name in names)
    return paths
