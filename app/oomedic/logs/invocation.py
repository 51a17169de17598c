"""How CI ran a test, as far as a trial may follow it. Anything can print such lines."""

import re

from pydantic import Field, field_validator

from oomedic.engines import ENGINES
from oomedic.records.model import Model
from oomedic.redaction import redact

VARIABLE_PREFIXES = "|".join(name for each in ENGINES.values() for name in each.variable_prefixes)
_VARIABLE = re.compile(rf"(?:{VARIABLE_PREFIXES})_[A-Z0-9_]{{1,80}}=[\w.,:+-]{{1,80}}", re.ASCII)
_OPTION = re.compile(r"--[a-z][\w-]{1,60}(?:=(?![/@-])(?!.*\.\.)[\w.,:+/-]{1,200})?", re.ASCII)
_IMAGE = re.compile(r"[a-z0-9][\w.:/-]{0,300}(?:@sha256:[0-9a-f]{64})?", re.ASCII)
# A name with one of these words is a secret's or a machine's, or lets more code run.
_NEVER = re.compile(
    r"(?i)(?<![a-z])(?:(?:api)?key|token(?![_-]limit)|secret|pass(?:word|wd)?|auth|cred\w*"
    r"|host|ip|addr|port|url|endpoint|devices|ifname|hca|home|version"
    r"|plugins?|insecure|trust|weights_only)(?![a-z])"
)
# pytest's own options and its common plugins'. They choose, repeat or report tests.
_PYTESTS_OWN = re.compile(
    r"--(?:basetemp|cache|capture|co|collect|color|conf|continue-on|cov|csv|debug|deselect|disable"
    r"|dist|doctest|durations|exitfirst|failed|ff|force|forked|full|group|html|ignore|import-mode"
    r"|instafail|json|junit|keep|last|lf|log|max|md|new|nf|no|num|only-rerun|output|override"
    r"|pastebin|pdb|periodic|pyargs|python|quiet|random|report|rerun|root|rsync|runxfail|setup"
    r"|shard|show|split|stepwise|strict|sw|tb|test|timeout|trace|tx|verbos|waive|alluredir"
    r")(?:[-_=]|$)|--(?:confcutdir|noconftest|junitxml|maxfail|maxprocesses|numprocesses|pdbcls"
    r"|pythonwarnings|reruns|rootdir|rsyncdir|showlocals|splits|splitting|verbos|waives|fulltrace"
    r"|config-file|inifilename|assert|fixtures|markers|help|count|flake)"
)
_MOST = 40


class Invocation(Model):
    """Whatever is not plainly harmless is left out when one is made."""

    # The options of the repository's own conftest.py, each as one word.
    options: tuple[str, ...] = ()
    # The engines', PyTorch's and NCCL's settings.
    variables: dict[str, str] = Field(default_factory=dict)
    # Only its form is checked. Whether it may be run is the runner's to say.
    image: str | None = None

    @field_validator("options")
    @classmethod
    def _own_options(cls, options: tuple[str, ...]) -> tuple[str, ...]:
        plain = (each for each in options if _OPTION.fullmatch(each) and _harmless(each))
        return tuple(each for each in plain if not _PYTESTS_OWN.match(each))[:_MOST]

    @field_validator("variables")
    @classmethod
    def _engine_settings(cls, variables: dict[str, str]) -> dict[str, str]:
        pairs = (f"{name}={value}" for name, value in variables.items())
        plain = [pair for pair in pairs if _VARIABLE.fullmatch(pair) and _harmless(pair)]
        return dict(pair.split("=") for pair in plain[:_MOST])

    @field_validator("image")
    @classmethod
    def _reference(cls, image: str | None) -> str | None:
        return image if image and _IMAGE.fullmatch(image) else None


def _harmless(setting: str) -> bool:
    return not _NEVER.search(setting.partition("=")[0]) and redact(setting) == setting
