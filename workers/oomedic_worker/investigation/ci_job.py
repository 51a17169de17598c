"""How the failed job ran its tests: the config, its platform's part, and what the log showed."""

import re

from oomedic.config import Config
from oomedic.logs.invocation import Invocation
from oomedic.records.job import Job

_REFUSAL = re.compile(r"error: (?:unrecognized arguments: (.*)|argument ([^:]*):)")


class CiJob:
    def __init__(self, job: Job, config: Config) -> None:
        self._config = config
        self._platform = next(
            (each for each in config.platforms if each.name == job.platform), None
        )
        self._logged = job.invocation or Invocation()
        self._refused: dict[str, set[str]] = {}

    def config_at(self, commit: str) -> Config:
        """Returns a config whose `tests` say it all. What a person wrote outranks the log."""
        tests, platform, logged = self._config.tests, self._platform, self._logged
        command = (platform and platform.command) or tests.command
        left_out = {*map(_name, command), *self._refused.get(commit, ())}
        image = (platform and platform.image) or tests.image
        if (
            image
            and logged.image
            and "{commit}" not in image
            and _repository(image) == _repository(logged.image)
        ):
            image = logged.image
        changes = {
            "command": (
                *command,
                *(each for each in logged.options if _name(each) not in left_out),
            ),
            "env": logged.variables | tests.env | (platform.env if platform else {}),
            "image": image,
        }
        return self._config.model_copy(update={"tests": tests.model_copy(update=changes)})

    def drop_refused(self, commit: str, complaint: str) -> bool:
        """Leaves out the log's options that pytest complains of. Returns whether there were any."""
        found = _REFUSAL.search(complaint)
        named = set(re.findall(r"--[\w-]+", found[1] or found[2])) if found else set()
        refused = self._refused.setdefault(commit, set())
        new = named.intersection(map(_name, self._logged.options)) - refused
        refused |= new
        return bool(new)


def _name(option: str) -> str:
    return option.partition("=")[0]


def _repository(image: str) -> str:
    return re.sub(r"(:[^/@]*)?(@.*)?$", "", image)
