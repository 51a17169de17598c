"""Keeps to how a repository formats Python and sorts imports, as its config files say."""

import ast
import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress

from oomedic.errors import InputError
from oomedic.knobs._edit.brackets import Brackets
from oomedic.knobs._edit.layout import lay_out
from oomedic.knobs._repository import ancestors
from oomedic.knobs._source import Source, parse
from oomedic.tree import Tree

_CONFIGS = (
    ".ruff.toml",
    "ruff.toml",
    "pyproject.toml",
    ".pre-commit-config.yaml",
    ".isort.cfg",
    "setup.cfg",
    ".flake8",
    "tox.ini",
)
_FORMATTER = re.compile(r"^\[tool\.(ruff|black)\b|\bid: *[\"']?(ruff|black)", re.MULTILINE)
_LENGTHS = (r"(?<![\w-])(?:--)?line[-_]length\W{1,4}(\d{2,3})", r"max.line.length\W{1,4}(\d{2,3})")
_DEFAULT_WIDTH = 88


def _configs(tree: Tree, path: str) -> Iterator[tuple[str, str]]:
    """Yields the name and text of each config file above a file, the nearest first."""
    for folder in ancestors(path):
        for name in _CONFIGS:
            try:
                yield name, tree.read(posixpath.join(folder, name)).decode(errors="replace")
            except InputError:
                continue


def formatted_width(tree: Tree, source: Source) -> int | None:
    """Returns the line length of a file that is laid out as ruff and black do it, else None."""
    if source.is_data:
        return None
    configs = list(_configs(tree, source.path))
    lengths = (re.search(pattern, text) for pattern in _LENGTHS for _, text in configs)
    width = next((int(found[1]) for found in lengths if found), None)
    if not (width or any("ruff" in name or _FORMATTER.search(text) for name, text in configs)):
        return None
    # A repository may leave its older files to another formatter, which aligns to the bracket.
    text, groups = source.text, Brackets(source.text).groups
    heads = [text[g.open + 1 : g.close].partition("\n") for g in groups]
    aligned = [head.partition("#")[0].rstrip().endswith(",") for head, more, _ in heads if more]
    return None if sum(aligned) * 5 > len(aligned) else width or _DEFAULT_WIDTH


def write_formatted(tree: Tree, path: str, content: bytes) -> None:
    """Writes an edited file, with its new lines laid out as the repository's formatter would."""
    old, new = parse(path, tree.read(path)), parse(path, content)
    if width := formatted_width(tree, old):
        laid_out = old.encode(lay_out(old.text, new.text, width, old.newline))
        # Layout must never change what the code means.
        with suppress(InputError):
            if ast.dump(parse(path, laid_out).module) == ast.dump(new.module):
                content = laid_out
    tree.write(path, content)


def is_first_party(tree: Tree, path: str, package: str) -> bool:
    for _, text in _configs(tree, path):
        for kind, listed in re.findall(r"known.(first|third).party *= *(\[[^\]]*\]|.*)", text):
            if package in re.findall(r"\w+", listed):
                return bool(kind == "first")
    places = (f"{root}{package}" for root in ("", "src/"))
    return any((tree.root / place).is_dir() or tree.exists(f"{place}.py") for place in places)
