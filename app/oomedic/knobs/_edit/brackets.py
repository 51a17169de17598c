"""The brackets of a Python file, with the commas and keywords that stand directly in each."""

import re
from dataclasses import dataclass, field

_TOKEN = re.compile(
    r"""(?P<comment>\#[^\r\n]*)
    |(?P<string>'''(?:\\.|[^\\])*?'''|\"\"\"(?:\\.|[^\\])*?\"\"\"
        |'(?:\\.|[^\\'\n])*'|"(?:\\.|[^\\"\n])*")
    |(?P<open>[(\[{])|(?P<close>[)\]}])|(?P<comma>,)|\w+|[=<]+|\S""",
    re.VERBOSE | re.DOTALL,
)
_KEYWORDS = frozenset({"for", "if", "else", "or", "and", "lambda", "==", "<"})


@dataclass
class Group:
    """A pair of brackets. Positions are those of characters in the text."""

    open: int
    close: int = -1
    # Where its last token ends.
    end: int = -1
    commas: list[int] = field(default_factory=list)
    keywords: list[tuple[int, str]] = field(default_factory=list)
    children: list["Group"] = field(default_factory=list)

    @property
    def has_trailing_comma(self) -> bool:
        return self.commas[-1:] == [self.end - 1]

    @property
    def is_list_of_items(self) -> bool:
        """Whether its commas part items, and are not those of a comprehension or a lambda."""
        return bool(self.commas) and not {"for", "lambda"} & {word for _, word in self.keywords}


class Brackets:
    def __init__(self, text: str) -> None:
        # Stands for all that is outside any bracket.
        self.top = Group(-1, len(text))
        # Outer ones before those in them.
        self.groups: list[Group] = []
        self.long_strings: list[range] = []
        self.comments: list[int] = []
        stack, end = [self.top], 0
        for token in _TOKEN.finditer(text):
            kind, at, group = token.lastgroup, token.start(), stack[-1]
            if kind == "comment":
                self.comments.append(at)
                continue
            if kind == "open":
                stack.append(Group(at))
                group.children.append(stack[-1])
                self.groups.append(stack[-1])
            elif kind == "close" and group is not self.top:
                group.close, group.end = at, end
                stack.pop()
            elif kind == "comma":
                group.commas.append(at)
            elif token[0] in _KEYWORDS:
                group.keywords.append((at, token[0]))
            elif kind == "string" and "\n" in token[0]:
                self.long_strings.append(range(at + 1, token.end()))
            end = token.end()

    def around(self, start: int, end: int) -> Group:
        """Returns the innermost group that has all of a span between its brackets."""
        inside = (each for each in reversed(self.groups) if each.open < start and end <= each.close)
        return next(inside, self.top)
