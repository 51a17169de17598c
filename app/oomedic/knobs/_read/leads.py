"""Narrows down, by the names that they mention, the tests that might get to a site.

It errs towards too many. Tracing only these keeps an edit in a large repository quick.
"""

import ast
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from oomedic.knobs._read.survey import Survey
from oomedic.knobs._repository import Repository, is_test_module
from oomedic.knobs._source import FunctionNode, Site, Source, contains, dotted, last_name
from oomedic.knobs._trace.fixtures import tests_in
from oomedic.knobs._trace.frames import ExhaustedError, Trace, bindings
from oomedic.records.nodeid import NodeId

# Among the names, stands for code that runs for every test below a conftest.py.
_EVERY_TEST = "*"
_WORD = re.compile(r"\w+")
# Code that pytest runs without a test naming it.
_IMPLICIT = re.compile(r"autouse\s*=\s*True|def (setUp|asyncSetUp|setup_)|pytestmark|usefixtures")


@dataclass(frozen=True)
class _Unit:
    """A function, a class's header, or another statement of a module or a class."""

    node: ast.stmt
    # The class that it is in, or is the header of.
    owner: str
    binds: frozenset[str]
    words: frozenset[str]
    implicit: bool = False

    @property
    def name(self) -> str:
        return str(getattr(self.node, "name", ""))


def candidates(survey: Survey, site: Site) -> Iterator[tuple[Source, NodeId]]:
    """Those in the test's own class come first, then those in its file."""
    repository, test = survey.repository, survey.test
    for path, names, family in _files(survey, site):
        if source := repository.source(path):
            found = _tests(repository, source, names, family)
            others = [NodeId(_id_of(survey, path), *each) for each in found]
            for other in sorted(others, key=lambda each: each.classes != test.classes):
                if other.base != test.base:
                    yield source, other


def unreadable(survey: Survey, site: Site) -> list[str]:
    """Returns the files that mention what leads to the site, and cannot be parsed."""
    paths = (path for path, _, _ in _files(survey, site))
    return [_id_of(survey, path) for path in paths if not survey.repository.source(path)]


def _id_of(survey: Survey, path: str) -> str:
    if path == survey.repository.test_path:
        return survey.test.path
    return posixpath.relpath(path, survey.repository.config.tests.root)


def _names_of(survey: Survey, site: Site) -> tuple[set[str], set[str]]:
    """The names that a site is reached by, and the test's class if the site is in it."""
    around = [unit for unit in _units(site.source) if contains(unit.node, site.node)]
    if not around:
        return {posixpath.splitext(posixpath.basename(site.path))[0]}, set()
    classes = {getattr(getattr(c, "node", None), "name", "") for c in survey.subject.item.classes}
    return set(around[-1].binds), ({around[-1].owner} & classes) - {""}


def _files(survey: Survey, site: Site) -> Iterator[tuple[str, set[str], set[str]]]:
    """Each test file, the names that lead from it to the site, and the classes that see them."""
    repository, home, own = survey.repository, site.source, survey.repository.test_source
    words, family = _spread(home, *_names_of(survey, site))
    # An index or a loop can lead to a data file without its name.
    yield own.path, *_spread(own, words | ({_EVERY_TEST} if home.is_data else set()), family)
    exported, done = [(home.path, words, family)], {own.path}
    while exported:
        origin, words, family = exported.pop(0)
        needed = re.compile(
            rb"\b(?:%s)\b" % "|".join(map(re.escape, family or words - {""} or {"*"})).encode()
        )
        stem = posixpath.splitext(posixpath.basename(origin.removesuffix("/__init__.py")))[0]
        module, word = stem.encode(), re.compile(rb"\b%s\b" % re.escape(stem.encode()))
        for path in repository.test_files:
            content = repository.content(path)
            below = module == b"conftest" and path.startswith(posixpath.dirname(origin))
            if path in done or not (below or module in content or path == origin):
                continue
            lent = path.endswith("conftest.py") and b"pytest_plugins" in content
            wanted = (below and _EVERY_TEST in words) or lent or needed.search(content)
            if not wanted or not (below or path == origin or word.search(content)):
                continue
            source = repository.source(path)
            by_name = below or lent or path == origin or not origin.endswith(".py")
            if source and not by_name and not _imports(repository, source, origin):
                continue
            done.add(path)
            spread = _spread(source, words, family) if source else (words, family)
            if is_test_module(path):
                yield path, *spread
            units = _units(source) if source else ()
            if not is_test_module(path) or not any(u.name.startswith("test") for u in units):
                exported.append((path, *spread))


def _imports(repository: Repository, source: Source, path: str) -> bool:
    for node in _import_statements(source):
        level, module = getattr(node, "level", 0), getattr(node, "module", None) or ""
        members = [f"{module}.{alias.name}".lstrip(".") for alias in node.names]
        names = [module, *members] if isinstance(node, ast.ImportFrom) else members
        if any(repository.module(name, level, source.path) == path for name in names):
            return True
    return False


@lru_cache(maxsize=256)
def _import_statements(source: Source) -> list[ast.Import | ast.ImportFrom]:
    return [n for n in ast.walk(source.module) if isinstance(n, ast.Import | ast.ImportFrom)]


def _spread(source: Source, words: set[str], family: set[str]) -> tuple[set[str], set[str]]:
    """Adds the names whose code mentions one of the words, and the family's subclasses."""
    words, family, size = set(words), set(family), None
    everyone = "" if is_test_module(source.path) else _EVERY_TEST
    while size != (len(words), len(family)):
        size = (len(words), len(family))
        for unit in _units(source):
            if family & unit.words and (isinstance(unit.node, ast.ClassDef) or not unit.owner):
                family |= unit.binds
            if unit.words & words and not unit.name.startswith("test"):
                words |= unit.binds | ({unit.owner or everyone} if unit.implicit else set())
    return words, family


def _tests(
    repository: Repository, source: Source, words: set[str], family: set[str]
) -> Iterator[tuple[tuple[str, ...], str]]:
    units = _units(source)
    defined = {(unit.owner, unit.name): unit for unit in units}
    lively = {unit.owner for unit in units if unit.implicit and unit.words & words}
    # A class that names a member of the family, as in `TestOther.CONFIG`, can use it too.
    related = family | {unit.owner for unit in units if unit.words & family}
    for classes, name in _listed(repository, source):
        owner = "".join(classes[-1:])
        unit, header = defined.get((owner, name)), defined.get((owner, owner))
        if family and owner not in related:
            continue
        through_base = header and (header.words & words or owner in family)
        set_up = header and (header.words - {owner}) & words
        automatic = {owner, ""} & lively or _EVERY_TEST in words
        if automatic or set_up or (unit.words & words if unit else through_base):
            yield classes, name


def _listed(repository: Repository, source: Source) -> list[tuple[tuple[str, ...], str]]:
    try:
        return list(tests_in(source, Trace(repository)))
    except (ExhaustedError, RecursionError):
        return []


@lru_cache(maxsize=256)
def _units(source: Source) -> tuple[_Unit, ...]:
    return () if source.is_data else tuple(_units_of(source, source.module, ""))


def _units_of(source: Source, body: ast.Module | ast.ClassDef, owner: str) -> Iterator[_Unit]:
    bound: dict[int, set[str]] = {}
    for name, statements in bindings(body).items():
        for statement in statements:
            bound.setdefault(statement.lineno, set()).add(name)
    for node in body.body:
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in (each for each in node.names if each.asname):
                yield _Unit(
                    node, owner, frozenset({str(alias.asname)}), frozenset(alias.name.split("."))
                )
            continue
        decorators = getattr(node, "decorator_list", ())
        first = min(each.lineno for each in (node, *decorators))
        last = (
            max(node.lineno, node.body[0].lineno - 1)
            if isinstance(node, ast.ClassDef)
            else node.end_lineno
        )
        text = source.text[source.line_start(first) : source.line_start((last or 0) + 1)]
        words, binds = frozenset(_WORD.findall(text)), set(bound.get(node.lineno, ()))
        if any(last_name(dotted(each)) == "fixture" for each in decorators):
            binds.update(re.findall(r"name=.(\w+)", text.partition("def ")[0]))
        if isinstance(node, ast.ClassDef):
            yield _Unit(node, node.name, frozenset(binds), words, implicit=bool(decorators))
            yield from _units_of(source, node, node.name)
            continue
        name = node.name if isinstance(node, FunctionNode) else ""
        # Whoever makes an instance runs its special methods and gets its fields' defaults.
        if owner and (name.startswith("__") or isinstance(node, ast.AnnAssign)):
            binds = (binds | {owner}) - {name}
        implicit = bool(_IMPLICIT.search(text)) and not name.startswith("test")
        implicit = implicit or (not name and "os" in binds and "environ" in words)
        yield _Unit(node, owner, frozenset(binds), words, implicit)
