"""What a repository's files say about its engine, its tests and its waivers."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from oomedic.config import Config
from oomedic.engines import detect_engine, is_serving, likeliest_engine
from oomedic.errors import InputError
from oomedic.waivers import waiver_files
from oomedic.waivers.waiver import Waiver
from oomedic.waivers.waiver_file import read_waivers
from oomedic_cli.onboarding.ci_runs import PLATFORM_OPTIONS, CiRuns
from oomedic_cli.onboarding.files import Files

_WAIVER_FILE = re.compile(r"(?:^|/)waive[sr]{0,2}\.txt$")
_DCO = re.compile(r"(?i)^(?:\.github/)?dco(?:\.\w+)?$")
_CONFTEST = re.compile(r"(?:^|/)conftest\.py$")
_PYTEST_INI = re.compile(r"(?:^|/)\.?pytest\.(?:ini|toml)$")
_OPTION = re.compile(r"""addoption\(\s*(?:["']-\w["'],\s*)?["'](--[\w-]+)["']""")
_WAIVER_OPTION = re.compile(r"--waive[sr]{0,2}(?:[-_](?:file|list))?")


@dataclass(frozen=True)
class Survey:
    engine: str | None
    root: str
    # A phrase that ends "pytest runs here: ...".
    why_root: str
    command: tuple[str, ...]
    variables: dict[str, str]
    waiver_files: tuple[str, ...]
    # The platforms that waivers are scoped to.
    scopes: tuple[str, ...]
    # Those that CI's files pass to pytest.
    told_to_pytest: tuple[str, ...]
    has_dco: bool
    warnings: tuple[str, ...]


def survey(files: Files) -> Survey:
    listed = tuple(waiver_files(files.tree, Config()) or files.matching(_WAIVER_FILE))
    warnings: list[str] = []
    waivers, ci = _waivers(files, listed, warnings), CiRuns(files)
    root, why_root = _root(files, ci, waivers, listed)
    known = _known_options(files, root)
    # Without a waiver file, an option of such a name has some other purpose.
    options = [f"{name}={{platform}}" for name in PLATFORM_OPTIONS if listed and name in known][:1]
    reads_waivers = next(filter(_WAIVER_OPTION.fullmatch, known), None)
    if reads_waivers and listed:
        options.insert(0, f"{reads_waivers}={posixpath.relpath(listed[0], root)}")
    engine = _engine(files)
    if not files.tests:
        warnings.append("No test_*.py file was found. Is this the repository's root?")
    elif not engine:
        warnings.append("No known engine was found. Declare its memory settings as [[knobs]].")
    scopes = {waiver.platform for waiver in waivers if waiver.platform}
    return Survey(
        engine,
        root,
        why_root,
        (*ci.command, *options),
        ci.variables,
        listed,
        tuple(sorted(scope for scope in scopes if not re.fullmatch(r"sm\d+|CPU", scope))),
        ci.platforms,
        bool(files.matching(_DCO)),
        tuple(warnings),
    )


def _engine(files: Files) -> str | None:
    tests = [*map(files.text, (*files.tests, *files.matching(_CONFTEST)))]
    # Tests may leave every setting at its default; the code beside them then tells.
    sources = map(files.text, [path for path in files.paths if path.endswith(".py")][:2000])
    for texts in (tests, sources):
        if is_serving(engine := likeliest_engine(texts)):
            return engine
    # Among libraries none outranks another: a few tests of any project may load a transformer.
    votes = Counter(filter(None, map(detect_engine, tests)))
    return votes.most_common(1)[0][0] if votes else engine


def _waivers(files: Files, listed: tuple[str, ...], warnings: list[str]) -> list[Waiver]:
    waivers: list[Waiver] = []
    for path in listed:
        try:
            waivers += read_waivers(
                path, files.tree.read(path), lambda it: warnings.append(f"{it}.")
            )
        except InputError as error:
            warnings.append(f"{error}.")
    return waivers


def _root(
    files: Files, ci: CiRuns, waivers: list[Waiver], listed: tuple[str, ...]
) -> tuple[str, str]:
    """Ids in waivers and logs are relative to where CI runs pytest, so trials must run there."""
    # Wrapped unit tests are named from the folder above the root, and would vote for that.
    named = [waiver.test for waiver in waivers if not waiver.test.startswith("unittest/")]
    if votes := _roots_of(files, (test.partition("::")[0] for test in named)):
        return votes.most_common(1)[0][0], "the waivers name tests from here"
    readers = [
        posixpath.dirname(path) or "."
        for path in files.matching(_CONFTEST)
        if listed and any(map(_WAIVER_OPTION.fullmatch, _OPTION.findall(files.text(path))))
    ]
    if readers:
        nearest = max(readers, key=lambda root: len(posixpath.commonpath([root, listed[0]])))
        return nearest, "its conftest.py reads the waivers"
    for root, _ in (_roots_of(files, ci.targets) + Counter(ci.folders)).most_common():
        if _holds_most_tests(files, root):
            return root, "CI runs the tests from here"
    for path in files.matching(_PYTEST_INI):
        if _holds_most_tests(files, root := posixpath.dirname(path) or "."):
            return root, f"{posixpath.basename(path)} is here"
    return ".", "nothing points elsewhere"


def _roots_of(files: Files, targets: Iterable[str]) -> Counter[str]:
    """For each folder, how many of these paths name a test file or folder from there."""
    roots = defaultdict(set)
    for path in files.tests:
        parts = path.split("/")
        for start in range(len(parts)):
            for end in range(start + 1, len(parts) + 1):
                roots["/".join(parts[start:end])].add("/".join(parts[:start]) or ".")
    return Counter(
        root for target in targets for root in sorted(roots.get(posixpath.normpath(target), ()))
    )


def _holds_most_tests(files: Files, root: str) -> bool:
    inside = sum(root == "." or path.startswith(f"{root}/") for path in files.tests)
    return inside > 0 and inside * 2 >= len(files.tests)


def _known_options(files: Files, root: str) -> list[str]:
    """The options that pytest takes when it starts in `root`."""
    below = [posixpath.normpath(f"{root}/{name}") for name in ("test", "tests")]
    return [
        option
        for path in files.matching(_CONFTEST)
        if f"{root}/".startswith(path.removesuffix("conftest.py"))
        or posixpath.dirname(path) in below
        for option in _OPTION.findall(files.text(path))
    ]
