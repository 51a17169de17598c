"""The environment of a repository's code: the worker's own, without its secrets."""

import os
import re
import sys
from pathlib import Path

from oomedic.redaction import mask_secrets
from oomedic_worker.investigation.runner import Runner

_SERVICE = re.compile(
    r"_?OOMEDIC_|CELERY_|ACTIONS_|INPUT_|GH_|GIT_|SSH_|REDIS|POSTGRES|PG(HOST|USER|SERVICE)"
    r"|GITHUB_(ENV|PATH|OUTPUT|STATE|STEP_SUMMARY)$|(DATABASE|BROKER|AMQP)_URL$"
)
# These belong to a pytest that the worker itself may run under, or would hide stale bytecode.
_MISLEADING = re.compile(r"PYTEST_(CURRENT_TEST|XDIST_|VERSION)|PYTHONPYCACHEPREFIX$")
# The short ones only as whole words, so that TOKENIZERS_PARALLELISM and MAX_NUM_TOKENS stay.
_SECRET_NAME = re.compile(
    r"SECRET|PASSW(OR)?D|PASSPHRASE|PASSFILE|CREDENTIAL|WEBHOOK|KUBECONFIG|NETRC"
    r"|(PRIVATE|API|ACCESS|SIGNING|LICEN[CS]E)KEY|CONN(ECTION)?_?STR|(TOKEN|AUTH)(?![A-Z])|_PWD"
    r"|(?<![A-Z])(KEYS?|PASS|PSW|PW|PAT|CREDS?|DSN|PEM|JWT|SAS|COOKIES?|BEARER|SALT|AUTHORIZATION)"
    r"(?![A-Z])"
)
# A language model's tokens, as in TIKTOKEN_CACHE_DIR and SGLANG_INIT_NEW_TOKEN_RATIO.
_MODELS_TOKEN = re.compile(
    r"TIKTOKEN|(?<![A-Z])(EOS|BOS|PAD|UNK|STOP|PER)_TOKEN|TOKEN_(MODE|IDS)(?![A-Z])"
)
# A switch or a short number is a setting, whatever its name: HF_HUB_DISABLE_IMPLICIT_TOKEN.
_SWITCH = re.compile(r"(?i)\d{0,3}|true|false|yes|no|on|off|none|auto")
# So is a longer number whose name counts something. No access token is a number of this size.
_NUMBER = re.compile(r"\d{1,12}(\.\d+)?")
_QUANTITY = re.compile(
    r"(?<![A-Z])(LIMIT|MAX|MIN|NUM|COUNT|SIZE|LEN|LENGTH|BUDGET)(?![A-Z])|TOKEN_"
)
# A long jumble of letters and digits is a key, unless its name says what it identifies.
_JUMBLE = re.compile(r"(?!/)[\w+/=.:-]*?(?=[^\W_]*?\d[A-Za-z]+\d)[^\W_]{20}")
_IDENTIFIER = re.compile(
    r"SHA|COMMIT|REV|HASH|DIGEST|VERSION|(?<![A-Z])(UU)?ID$|DEVICES|HOST|NODE|REF|TAG|IMAGE|MODEL"
    r"|BRANCH|PATH|DIR|ROOT|HOME|CACHE"
)
_PASSING = re.compile(
    r"(_|(OLD)?PWD|SHLVL|HOSTNAME|DISPLAY|COLUMNS|LINES|STY|JOURNAL_STREAM|LS_COLORS|.*_P?ID)$"
    r"|TERM|COLORTERM|TMUX|WINDOW|XDG_|DBUS_|SYSTEMD_|MEMORY_PRESSURE|VSCODE_|SUDO_|.*SESSION"
    r"|GITHUB_|RUNNER_|SLURM|KUBERNETES_|.*_SERVICE_(HOST|PORT)"
)


def clean_environment(runner: Runner) -> dict[str, str]:
    secret = secret_variables(runner)
    environment = {
        name: value
        for name, value in os.environ.items()
        if name in runner.pass_env
        or not (name in secret or _SERVICE.match(name.upper()) or _MISLEADING.match(name))
    }
    # Last, so that `python` is the project's if there is one, and is found in any case.
    search = [environment.get("PATH", os.defpath), str(Path(sys.executable).parent)]
    environment["PATH"] = os.pathsep.join(search)
    return environment


def lasting_variables(runner: Runner) -> list[tuple[str, str]]:
    """Returns the variables by which two runs could differ, less those that any restart changes."""
    variables = clean_environment(runner) | dict.fromkeys(runner.pass_env, "")
    return sorted((name, value) for name, value in variables.items() if not _PASSING.match(name))


def secret_variables(runner: Runner) -> dict[str, str]:
    """Returns the variables that hold a secret and are not passed on."""
    variables = {name: value for name, value in os.environ.items() if name not in runner.pass_env}
    named = {name for name, value in variables.items() if _named_as_secret(name.upper(), value)}
    named |= variables.keys() & runner.fixer_env
    # Jenkins, for one, sets X_PSW and also X, which is the user and that password.
    known = [*runner.secrets, *(variables[name] for name in named)]
    known = [value for value in known if len(value) >= 8 and not value.startswith(("/", "~"))]
    return {
        name: value
        for name, value in variables.items()
        if name in named
        or (any(secret in value for secret in known) and not value.startswith("/"))
        or mask_secrets(value) != value
        or (_JUMBLE.match(value) and not _IDENTIFIER.search(name.upper()))
    }


def known_secrets(runner: Runner) -> list[str]:
    """Returns the values that no log may hold: the service's, and those passed on purpose."""
    passed = map(os.getenv, (*runner.pass_env, *runner.fixer_env))
    return [*runner.secrets, *filter(None, passed)]


def _named_as_secret(name: str, value: str) -> bool:
    setting = _SWITCH.fullmatch(value) or (_NUMBER.fullmatch(value) and _QUANTITY.search(name))
    return bool(_SECRET_NAME.search(_MODELS_TOKEN.sub("", name)) and not setting)
