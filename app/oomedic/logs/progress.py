"""The course of a unittest run, which prints a test's output long before its name.

Without `-v` only a letter marks each end: the nth `E` is the nth error of the closing report.
"""

from collections import Counter
from dataclasses import dataclass, field


@dataclass(eq=False)
class Step:
    """The output between two marks: of one test, of a class's set-up, or of neither."""

    test: str | None = None
    # ".", "E" or "F". None if no mark of its end was seen.
    ending: str | None = None
    # How many steps ended so before it.
    ordinal: int = 0
    has_hits: bool = False
    # Kept only for a step with hits, so that a long run takes no memory.
    following: "Step | None" = None


@dataclass
class Progress:
    current: Step = field(default_factory=Step)
    endings: Counter[str] = field(default_factory=Counter)
    # The report's tests by their letter. None for an entry that is no test's, such as an import.
    reported: dict[str, list[str | None]] = field(default_factory=lambda: {"E": [], "F": []})
    # How many tests passed, by the report's last lines.
    passes: int | None = None
    verbose: bool = False
    named_any: bool = False
    # The file that unittest calls `__main__`.
    script: str | None = None

    @property
    def is_unittest(self) -> bool:
        return self.named_any or self.has_report or self.passes is not None

    @property
    def has_report(self) -> bool:
        return any(self.reported.values())

    @property
    def saw_every_failure(self) -> bool:
        """Other output can hide a letter, or look like one."""
        counts = (self.endings[letter] == len(tests) for letter, tests in self.reported.items())
        return self.has_report and all(counts)

    @property
    def saw_every_ending(self) -> bool:
        return self.saw_every_failure and self.endings["."] >= (self.passes or 0)

    def start(self, test: str) -> None:
        self.named_any = True
        if self.current.test or self.current.has_hits:
            self._advance()
        self.current.test = test

    def end(self, letter: str) -> None:
        self.current.ending, self.current.ordinal = letter, self.endings[letter]
        self.endings[letter] += 1
        self._advance()

    def _advance(self) -> None:
        ended, self.current = self.current, Step()
        if ended.has_hits:
            ended.following = self.current
