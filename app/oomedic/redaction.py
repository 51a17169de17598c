"""Takes secrets out of logs, and home paths too out of text that will be published."""

import re
from collections.abc import Iterable, Iterator
from urllib.parse import quote

MASK = "REDACTED"
# Masking anything shorter would spoil ordinary words and figures.
_SHORTEST_SECRET = 4
# So much of a secret gives it away: any piece, a piece that reads like words, and either end of
# one that pytest has cut with "...".
_PIECE, _WORDY_PIECE, _CUT_PIECE = 8, 12, 4
_WORDY = re.compile(r"[\W_]*[A-Z]?[a-z\W_]*|[A-Z\W_]*")
# As a whole these are secret, but their pieces also stand in every harmless path and address.
_PLACE = re.compile(r"[/~]|%2F|[\w+]+(?:://|%3A%2F%2F)")
_PASSWORD_IN_PLACE = re.compile(r"://(?:[^/@:]*:)?([^/:]{12,})@")

# No pattern takes a backtick, a pipe or a bracket, so finished Markdown keeps its shape.
_VALUE = r"""[^\s`|"'<>()\[\]{}&,;\\]+"""
# Each a start of fixed width, and the rest.
_TOKENS = (
    # GitHub's newer installation tokens end in a JWT, with its dots and dashes.
    ("gh[pousr]_", r"(?=[\w.-]{20})[\w-]+(?:\.[\w-]+)*"),
    ("github_pat_", r"\w{20,}"),
    ("gl", r"(?:pat|rt|cbt)-[\w-]{20,}"),
    ("hf_", r"[A-Za-z0-9]{30,}"),
    *((start, r"[\w-]{32,}") for start in ("nvapi-", "sk-", "pypi-")),
    ("bk", r"[a-z]{1,4}_[\w-]{32,}(?:\.[\w-]+)*"),
    ("xox", r"[a-z]-[\w-]{10,}"),
    ("A[KS]IA", r"[A-Z0-9]{16}"),
    ("AIza", r"[\w-]{35}"),
    ("eyJ", r"[\w-]{8,}\.[\w-]{8,}\.[\w-]*"),
)
# Whole last words only: `max_tokens` and `TRTLLM_DEEP_EP_TOKEN_LIMIT` are knobs.
_SECRET_NAME = (
    r"(?:token|secret|passw(?:or)?d|passphrase|credentials?"
    r"|(?:api|access|secret|private|signing|account|licen[cs]e)[_-]?keys?)"
)
# In the capitals of a variable, shorter words are as telling.
_SECRET_VARIABLE = r"(?:TOKEN|SECRET|PASSW(?:OR)?D|_(?:KEY|PWD|PSW|PASS|PAT|CREDS))"
_NOT_OF_A_MODEL = "".join(
    f"(?<!{word}_)"
    for word in ("eos", "bos", "pad", "unk", "stop", "per", "multi", "first", "next")
)
_NOT_A_NUMBER = r"(?![\d.]{1,12}(?![\w+/=])|(?i:true|false|none)\b)"
_NAME_HINTS = ("token", "secret", "pass", "credential", "key")
# A variable's value may hold what ends one in an address or a list.
_WORD = r"""[^\s`|"'<>()\[\]{}\\]*[^\s`|"'<>()\[\]{}\\,;]"""
_Rule = tuple[re.Pattern[str], str, set[str]]


def _rule(pattern: str, replacement: str, *hints: str) -> _Rule:
    """The pattern is tried only on text that has one of the hints, which is far quicker to tell."""
    return re.compile(pattern), replacement, set(hints)


_AFTER_NAME = rf"\1{MASK}"
_SECRET_RULES = (
    _rule(
        r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----(?:[\w\s+/=:,.\\]|-(?!----))*"
        r"(?:-----END [A-Z ]{0,20}PRIVATE KEY-----)?",
        MASK,
        "-----begin",
    ),
    *(_rule(rf"{start}(?<![\w-]{start}){rest}", MASK, "") for start, rest in _TOKENS),
    _rule(r"://[^\s/`|<>\[\]]{1,2000}@", f"://{MASK}@", "@"),
    _rule(
        rf"""(?i)(authorization["']?[:=] ?["']?(?:\w+ )?|\bbearer (?=\S{{16}})){_VALUE}""",
        _AFTER_NAME,
        "authorization",
        "bearer ",
    ),
    _rule(rf"(?i)([?&](?:sig|(?:x-\w+-)?signature|jwt)=){_VALUE}", _AFTER_NAME, "sig", "jwt="),
    _rule(
        rf"(?=[TSP_])((?i:{_NOT_OF_A_MODEL}){_SECRET_VARIABLE}(?:=|: )){_NOT_A_NUMBER}{_WORD}",
        _AFTER_NAME,
        *("token", "secret", "pass", "_key", "_pwd", "_psw", "_pat", "_creds"),
    ),
    _rule(
        rf"""(?i)((?=[tspcal]){_NOT_OF_A_MODEL}{_SECRET_NAME}"""
        rf"""(?:=\[?["']?|["']?(?::| =) ?\[?["'])){_NOT_A_NUMBER}{_VALUE}""",
        _AFTER_NAME,
        *_NAME_HINTS,
    ),
    _rule(
        rf"((?:[Pp]assword|api[_-]key|[a-z]_secret|(?:access|auth|hf|api)_token): )"
        rf"{_NOT_A_NUMBER}(?!(?:str|bytes|Optional)\b){_VALUE}",
        _AFTER_NAME,
        *(f"{hint}: " for hint in ("token", "secret", "key", "password")),
    ),
    _rule(
        rf"""(--(?:[a-z]+-){{0,3}}{_SECRET_NAME}(?: |["'], ["']))(?!-){_NOT_A_NUMBER}{_VALUE}""",
        _AFTER_NAME,
        *_NAME_HINTS,
    ),
    _rule(
        rf"""(curl\b[^\n]{{0,500}}?(?:-u|--user)["',]* ["']?[\w.@-]+:){_WORD}""",
        _AFTER_NAME,
        "curl",
    ),
)
_HOME_RULES = (
    _rule(
        r"/(?:(?<![\w.~/-]/)|(?<=file:///))(?:[\w.-]+/){0,3}?(?:home|Users)/[\w.@-]+",
        "~",
        "/home/",
        "/users/",
    ),
    _rule(r"/root(?<![\w.~-]/root)(?=/)", "~", "/root/"),
    _rule(r"(?i)\b[A-Z]:\\{1,2}Users\\{1,2}[\w.@-]+", "~", "\\users"),
    _rule(r"/pytest-of-[\w.@-]+", "/pytest-of-user", "/pytest-of-"),
)
_COLOUR = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
_UNPRINTABLE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def mask_secrets(text: str, secrets: Iterable[str] = ()) -> str:
    """Masks what looks like a credential, and each of `secrets`, whole or in pieces."""
    forms = set()
    for secret in secrets:
        quoted = quote(secret, safe="", errors="replace")
        forms |= {secret, quoted, *_PASSWORD_IN_PLACE.findall(secret)}
    kept, end = list[str](), 0
    for start, stop in sorted(span for form in forms for span in _pieces(text, form)):
        if start > end or not kept:
            kept += [text[end:start], MASK]
        end = max(end, stop)
    return _apply(_SECRET_RULES, "".join([*kept, text[end:]]))


def redact(text: str, secrets: Iterable[str] = ()) -> str:
    """Masks the secrets, and also the names of people's home folders."""
    return _apply(_HOME_RULES, mask_secrets(text, secrets))


def _apply(rules: Iterable[_Rule], text: str) -> str:
    lowered = text.lower()
    for pattern, replacement, hints in rules:
        if any(hint in lowered for hint in hints):
            text = pattern.sub(replacement, text)
    return text


def _pieces(text: str, secret: str) -> Iterator[tuple[int, int]]:
    """Yields where the text has the secret, or enough of it to give it away."""
    if len(secret) < _SHORTEST_SECRET or secret.lower() in ("true", "false", "none"):
        return
    if len(secret) < _PIECE:
        alone = r"(?<![^\W_]){}(?![^\W_])" if len(secret) < _SHORTEST_SECRET + 2 else "{}"
        yield from (found.span() for found in re.finditer(alone.format(re.escape(secret)), text))
        return
    # Every piece that counts holds one of these blocks, and grows from it in both directions.
    last, place = len(secret) - _CUT_PIECE, _PLACE.match(secret)
    for offset in {*range(0, last, _CUT_PIECE), last}:
        at = -1
        while (at := text.find(secret[offset : offset + _CUT_PIECE], at + 1)) >= 0:
            shift, first, stop = at - offset, offset, offset + _CUT_PIECE
            while first and shift + first and text[shift + first - 1] == secret[first - 1]:
                first -= 1
            while stop < len(secret) and text.startswith(secret[stop], shift + stop):
                stop += 1
            cut = (first == 0 and text.startswith("...", shift + stop)) or (
                stop == len(secret) and text.endswith("...", 0, shift + first)
            )
            least = _WORDY_PIECE if _WORDY.fullmatch(secret, first, stop) else _PIECE
            if cut or stop - first >= (len(secret) if place else min(least, len(secret))):
                yield shift + first, shift + stop
            at = max(at, shift + stop - _CUT_PIECE)


def printable(text: str) -> str:
    """Without secrets, colour, control characters and marks that reorder text."""
    return redact(_UNPRINTABLE.sub("", _COLOUR.sub("", text)))


def one_line(text: str) -> str:
    return " ".join(printable(text).split())
