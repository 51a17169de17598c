"""The environment of a repository's code: the worker's own, without its secrets."""

import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path

_SERVICE = re.compile(
    r"_?OOMEDIC_|CELERY_|ACTIONS_|INPUT_|GH_|GIT_|SSH_|REDIS|POSTGRES|PG(HOST|USER|SERVICE)"
    r"|GITHUB_(ENV|PATH|OUTPUT|STATE|STEP_SUMMARY)$|(DATABASE|BROKER|AMQP)_URL$"
)
# By whole words, so that TOKENIZERS_PARALLELISM and MAX_NUM_TOKENS stay.
_SECRET = re.compile(
    r"SECRET|PASSW(OR)?D|PASSPHRASE|PASSFILE|CREDENTIAL|PRIVATE_?KEY|API_?KEY|ACCESS_?KEY"
    r"|(TOKEN|AUTH|JWT|COOKIE|_KEY|_PASS|_PAT|_DSN|_PEM)(_FILE|_PATH|_\d+)?$|^TOKEN_(?!LIMIT)"
    r"|WEBHOOK|KUBECONFIG|AUTH_CONFIG"
)
_SECRET_VALUE = re.compile(
    r"://[^/\s@]*:[^/\s@]+@|-----BEGIN [A-Z ]*PRIVATE KEY|\bgh[opsur]_\w{20}|github_pat_\w{20}"
)
# These belong to a pytest that the worker itself may run under, or would hide stale bytecode.
_MISLEADING = re.compile(r"PYTEST_(CURRENT_TEST|XDIST_|VERSION)|PYTHONPYCACHEPREFIX$")


def clean_environment(passed: Iterable[str]) -> dict[str, str]:
    allowed = set(passed)
    environment = {
        name: value
        for name, value in os.environ.items()
        if name in allowed or not _withheld(name.upper(), value)
    }
    # Last, so that `python` is the project's if there is one, and is found in any case.
    search = [environment.get("PATH", os.defpath), str(Path(sys.executable).parent)]
    environment["PATH"] = os.pathsep.join(search)
    return environment


def passed_secrets(passed: Iterable[str]) -> list[bytes]:
    """The values that look like secrets and are let through on purpose, the longest first."""
    values = (value for name in passed if _is_secret(name.upper(), value := os.getenv(name, "")))
    return sorted(map(os.fsencode, values), key=len, reverse=True)


def _withheld(name: str, value: str) -> bool:
    return bool(_SERVICE.match(name) or _MISLEADING.match(name)) or _is_secret(name, value)


def _is_secret(name: str, value: str) -> bool:
    # A short number is a setting, whatever its name: NUM_EXPERTS_PER_TOKEN.
    setting = value.isdecimal() and len(value) <= 3
    return bool((_SECRET.search(name) and not setting) or _SECRET_VALUE.search(value))
