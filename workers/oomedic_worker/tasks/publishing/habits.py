"""A repository's habits with pull requests, read from its history and its contributors' guides."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from oomedic.config.pull_requests import PullRequests
from oomedic_service.github.records import Identity
from oomedic_worker.investigation.checkout import GitError, git

_RECENT_COMMITS = 100
# So few commits show no habit.
_FEWEST = 3
_GUIDES = (
    *(".github/workflows/*.y*ml", ":(glob).github/*.md", ":(glob,icase)**/contributing.md"),
    *("docs/contributing/README.md", "docs/developer_guide/contribution_guide.md"),
)
_WORTH_READING = r"label|/bot |/ci run|\[CI[]/]|\]\[(type|fix)"
_TICKET_AND_TYPE = re.compile(r"\[(?:None|[A-Z]+-\d+|#\d+|https?://[^\]]+)\] ?\[[a-z]+\]")
_TAGGED = re.compile(r"\[")
_CI_TAG = re.compile(r"\[((?:CI|Tests?)(?:/\w{1,12})?)\](?![(:])", re.IGNORECASE)
_CONVENTIONAL = re.compile(r"(?:feat|fix|docs|test|ci|chore|refactor|perf|build)(?:\(.*?\))?!?: ")
_GATE_LABEL = re.compile(r"""["'`](run[- ]ci|ready|(?:ok|safe)[- ]to[- ]test)["'`]""")
_GATE_COMMENT = re.compile(r"/(bot|ci) (?:run\b|\[-h\] \['run')")


def read_habits(bare: Path, tip: str, given: PullRequests, bot: Identity) -> PullRequests:
    """Returns the settings with the repository's habits in place of those that are not set."""
    log = git(bare, "log", "-z", "--no-merges", f"-{_RECENT_COMMITS}", "--format=%B", tip, "--")
    messages = [message for message in log.split("\0") if message]
    files = git(bare, "ls-tree", "--name-only", tip, "--", ".", ".github/").splitlines()
    guides = ""
    # git grep fails when it finds nothing.
    with suppress(GitError):
        guides = git(bare, "grep", "-IhiE", _WORTH_READING, tip, "--", *_GUIDES)
    signed = sum("\nSigned-off-by: " in message for message in messages)
    certifies = {"DCO", ".github/dco.yml"} & {*files} or signed > max(len(messages) / 2, _FEWEST)
    habits = {
        "title": _title([message.partition("\n")[0] for message in messages], guides),
        "sign_off": f"{bot.login} <{bot.login}@users.noreply.github.com>" if certifies else None,
        "before_ci": _before_ci(files, guides),
    }
    unset = habits.keys() - given.model_fields_set
    return given.model_copy(update={key: habits[key] for key in unset})


def _title(subjects: Sequence[str], guides: str) -> str:
    """A squashed pull request's title is its commit's subject. Failing a habit, guides tell."""

    def usual(pattern: re.Pattern[str]) -> bool:
        return sum(bool(pattern.match(each)) for each in subjects) > max(len(subjects) / 3, _FEWEST)

    if usual(_CONVENTIONAL):
        return "fix: {summary}"
    if usual(_TICKET_AND_TYPE) or re.search(r"\]\[(?:type|fix)", guides):
        return "[{bug}][fix] {summary}"
    used = Counter(_CI_TAG.findall("\n".join(subjects)) if usual(_TAGGED) else ())
    tags = [*(tag for tag, _ in used.most_common(1)), *_CI_TAG.findall(guides)]
    return f"[{tags[0]}] {{summary}}" if tags else "{summary}"


def _before_ci(files: Sequence[str], guides: str) -> str | None:
    """Starting CI spends GPU hours, so that is left to a maintainer."""
    if comment := _GATE_COMMENT.search(guides):
        return f"a maintainer comments /{comment[1]} run"
    if ".github/copy-pr-bot.yaml" in files:
        return "a maintainer comments /ok to test with its commit's SHA"
    lines = [line for line in guides.splitlines() if "label" in line.lower()]
    labels = Counter(label for line in lines for label in _GATE_LABEL.findall(line))
    return f"a maintainer adds the label {labels.most_common(1)[0][0]}" if labels else None
