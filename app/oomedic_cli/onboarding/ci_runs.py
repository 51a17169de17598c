"""How a repository's CI runs its tests: the folder, the command and the variables."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterator

from oomedic_cli.onboarding.ci_platforms import BUILDKITE, JENKINS, WORKFLOWS, load_yaml
from oomedic_cli.onboarding.files import Files

PLATFORM_OPTIONS = ("--test-prefix", "--platform")
_TOLD = re.compile(rf"""pytest\b.{{0,300}}?(?:{"|".join(PLATFORM_OPTIONS)})[= ]["']?(\w+)""")
# SGLang's run_suite.py starts each file with `python3`, and its arguments are no paths.
_RUNS_TESTS = re.compile(
    r"""(?:\b(?P<python>python3?) +-m +)?(?<![\w./=-])pytest(?=[\s"']|$)(?P<arguments>.*)"""
    r"|\b(?P<launcher>python3?) +\S*run_suite\.py\b"
)
_ONLY_NAMES_IT = re.compile(r"\binstall\b|^\s*(?:#|//|(?:- )?(?:name|label|description):)")
_CHANGES_DIRECTORY = re.compile(r"""(?:\bcd|\bworking[-_]dir(?:ectory)?:) +["']?([\w./-]+)""")
_PLAIN_VALUE = re.compile(r"[\w.,:=-]+")


class CiRuns:
    def __init__(self, files: Files) -> None:
        self._files = files
        self._texts = {
            path: files.text(path)
            for system in (WORKFLOWS, BUILDKITE, JENKINS)
            for path in files.matching(system)
        }
        self._runs = [(path, *run) for path, text in self._texts.items() for run in _runs(text)]

    @property
    def command(self) -> tuple[str, ...]:
        """`python -m pytest` puts its folder on the path and `pytest` does not, so follow CI."""
        pythons = Counter(run["python"] or run["launcher"] for _, run, _ in self._runs)
        python = pythons.most_common(1)[0][0] if pythons else "python"
        return (python, "-m", "pytest") if python else ("pytest",)

    @property
    def targets(self) -> list[str]:
        """The paths that pytest is given, among its other arguments."""
        words = (word for _, run, _ in self._runs for word in (run["arguments"] or "").split())
        return [word.strip("\"'").partition("::")[0] for word in words]

    @property
    def folders(self) -> list[str]:
        """A container's path is taken to start with the checkout: /workspace/tests is tests."""
        entered = (folder for _, _, folder in self._runs if folder)
        return [posixpath.normpath(re.sub(r"^/[^/]*/?", "", folder)) for folder in entered]

    @property
    def platforms(self) -> tuple[str, ...]:
        """Those that are passed to pytest."""
        return tuple(
            sorted({name for text in self._texts.values() for name in _TOLD.findall(text)})
        )

    @property
    def variables(self) -> dict[str, str]:
        """Those on which most of the test workflows that set any agree, and that code reads."""
        workflows = {path for path, _, _ in self._runs if WORKFLOWS.search(path)}
        setting = [pairs for path in workflows if (pairs := [*_variables(self._texts[path])])]
        votes = Counter(pair for pairs in setting for pair in pairs)
        agreed = sorted(pair for pair, count in votes.items() if count * 2 > len(setting))
        sources = [path for path in self._files.paths if path.endswith(".py")]
        return {
            name: value
            for name, value in agreed
            if any(name in self._files.text(path) for path in sources)
        }


def _runs(text: str) -> Iterator[tuple[re.Match[str], str | None]]:
    """Each command that runs tests, with the folder that was entered just before it."""
    lines = text.split("\n")
    for number, line in enumerate(lines):
        if (run := _RUNS_TESTS.search(line)) and not _ONLY_NAMES_IT.search(line):
            before = "\n".join(lines[max(0, number - 3) : number + 1])
            yield run, next(reversed(_CHANGES_DIRECTORY.findall(before)), None)


def _variables(workflow: str) -> Iterator[tuple[str, str]]:
    """Without expressions, which may be secrets, and paths, which are a CI machine's."""
    loaded = load_yaml(workflow)
    variables = loaded.get("env") if isinstance(loaded, dict) else None
    for name, value in variables.items() if isinstance(variables, dict) else ():
        text = str(value).lower() if isinstance(value, bool) else str(value)
        if re.fullmatch(r"[A-Z][A-Z\d_]*", str(name)) and _PLAIN_VALUE.fullmatch(text):
            yield name, text
