"""What a repository's files say about its engine, its tests and its waivers."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from oomedic.config import Config
from oomedic.config.waivers import Waivers
from oomedic.errors import InputError
from oomedic.knobs import detect_engine
from oomedic.waivers import list_waivers, waiver_files
from oomedic.waivers.waiver import Waiver
from oomedic_cli.onboarding.ci_platforms import BUILDKITE, JENKINS, WORKFLOWS
from oomedic_cli.onboarding.files import Files

# A test that only starts a server imports no engine, and still names its settings.
_FRACTIONS = {
    "tensorrt-llm": re.compile(r"free_gpu_memory_fraction"),
    "vllm": re.compile(r"gpu[_-]memory[_-]utilization"),
    "sglang": re.compile(r"mem[_-]fraction[_-]static"),
}
_WAIVER_FILE = re.compile(r"(?:^|/)waive[sr]{0,2}\.txt$")
_CONFTEST = re.compile(r"(?:^|/)conftest\.py$")
_PYTEST_INI = re.compile(r"(?:^|/)\.?pytest\.(?:ini|toml)$")
_OPTION = re.compile(r"""addoption\(\s*(?:["']-\w["'],\s*)?["'](--[\w-]+)["']""")
_WAIVER_OPTION = re.compile(r"--waive[sr]{0,2}(?:[-_](?:file|list))?")
_PLATFORM_OPTIONS = ("--test-prefix", "--platform")
_TOLD = re.compile(rf"""pytest\b.{{0,300}}?(?:{"|".join(_PLATFORM_OPTIONS)})[= ]["']?(\w+)""")
_RUNS_TESTS = re.compile(r"\b(?:pytest|run_suite\.py)\b(.*)")
_CHANGES_DIRECTORY = re.compile(r"""(?:\bcd|\bworking[-_]dir(?:ectory)?:) +["']?([\w./-]+)""")


@dataclass(frozen=True)
class Survey:
    engine: str | None
    root: str
    # A phrase that ends "pytest runs here: ...".
    why_root: str
    options: tuple[str, ...]
    waiver_files: tuple[str, ...]
    # The platforms that waivers are scoped to.
    scopes: tuple[str, ...]
    # Those that CI's files pass to pytest.
    told_to_pytest: tuple[str, ...]
    warnings: tuple[str, ...]


def survey(files: Files) -> Survey:
    listed = tuple(waiver_files(files.tree, Config()) or files.matching(_WAIVER_FILE))
    waivers = _waivers(files, listed)
    root, why_root = _root(files, waivers, listed)
    known = _known_options(files, root)
    # Without a waiver file, an option of such a name has some other purpose.
    options = [f"{name}={{platform}}" for name in _PLATFORM_OPTIONS if listed and name in known][:1]
    reads_waivers = next(filter(_WAIVER_OPTION.fullmatch, known), None)
    if reads_waivers and listed:
        options.insert(0, f"{reads_waivers}={posixpath.relpath(listed[0], root)}")
    engine = _engine(files)
    warnings = []
    if not files.tests:
        warnings.append("No test_*.py file was found. Is this the repository's root?")
    elif not engine:
        warnings.append("No known engine was found. Declare its memory settings as [[knobs]].")
    scopes = {waiver.platform for waiver in waivers if waiver.platform}
    return Survey(
        engine,
        root,
        why_root,
        tuple(options),
        listed,
        tuple(sorted(scope for scope in scopes if not re.fullmatch(r"sm\d+|CPU", scope))),
        tuple(sorted({name for text in _ci_texts(files) for name in _TOLD.findall(text)})),
        tuple(warnings),
    )


def _engine(files: Files) -> str | None:
    """The one that most test files use. A test may import a rival to compare with it."""
    votes: Counter[str] = Counter()
    # Tests may leave every setting at its default; the code beside them then tells.
    sources = [path for path in files.paths if path.endswith(".py")][:2000]
    for paths in ((*files.tests, *files.matching(_CONFTEST)), sources):
        for text in map(files.text, paths):
            votes.update(filter(None, [detect_engine(text)]))
            votes.update(engine for engine, name in _FRACTIONS.items() if name.search(text))
        # Every engine's tests import torch too.
        if engines := [engine for engine, _ in votes.most_common() if engine != "pytorch"]:
            return engines[0]
    return "pytorch" if votes else None


def _waivers(files: Files, listed: tuple[str, ...]) -> list[Waiver]:
    if not listed:
        return []
    try:
        found = list_waivers(files.tree, Config(waivers=Waivers(files=listed)))
    except InputError:
        return []
    return [waiver for waiver in found if waiver.path in listed]


def _root(files: Files, waivers: list[Waiver], listed: tuple[str, ...]) -> tuple[str, str]:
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
    for root, _ in _ci_votes(files).most_common():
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


def _ci_texts(files: Files) -> list[str]:
    return [
        files.text(path) for ci in (WORKFLOWS, BUILDKITE, JENKINS) for path in files.matching(ci)
    ]


def _ci_votes(files: Files) -> Counter[str]:
    targets: list[str] = []
    entered: Counter[str] = Counter()
    for text in _ci_texts(files):
        lines = text.split("\n")
        for number, line in enumerate(lines):
            if (run := _RUNS_TESTS.search(line)) and "install" not in line:
                targets += (word.strip("\"'").partition("::")[0] for word in run[1].split())
                folders = _CHANGES_DIRECTORY.findall(
                    "\n".join(lines[max(0, number - 3) : number + 1])
                )
                entered.update(posixpath.normpath(folder) for folder in folders[-1:])
    return _roots_of(files, targets) + entered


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
