"""One repository on GitHub."""

import base64
from urllib.parse import quote

from oomedic_service.certificates import ca_bundle
from oomedic_service.github.actions_api import ActionsApi
from oomedic_service.github.errors import NotFound
from oomedic_service.github.git_api import GitApi
from oomedic_service.github.pulls_api import PullsApi
from oomedic_service.github.records import GitAccess, Installation, RepositoryInfo


class Repo(GitApi, PullsApi, ActionsApi):
    """Each method may raise `Unavailable` or `Refused`."""

    def info(self) -> RepositoryInfo:
        return RepositoryInfo.model_validate(self.get(""))

    def installation(self) -> Installation | None:
        """None if the service uses a token."""
        return self._credentials.installation(self.full_name) if self._credentials.is_app else None

    def can_write(self, login: str) -> bool:
        try:
            answer = self.get(f"collaborators/{quote(login, safe='')}/permission")
        except NotFound:
            return False
        # The maintain role is given as "write", and triage as "read".
        return answer["permission"] in ("admin", "write")

    def branch_rules(self, branch: str) -> set[str]:
        """Returns the types of the rules that a branch of this name would be under."""
        try:
            return {rule["type"] for rule in self._pages(f"rules/branches/{quote(branch)}")}
        except NotFound:
            return set()

    def git_access(self) -> GitAccess:
        url = self.info().clone_url or f"{self.html_url}.git"
        token = self._credentials.git_token(self.full_name)
        basic = base64.b64encode(f"x-access-token:{token}".encode()).decode()
        config = {
            f"http.{url}.extraHeader": f"Authorization: Basic {basic}",
            "http.followRedirects": "false",
            "credential.helper": "",
        }
        if bundle := ca_bundle():
            config["http.sslCAInfo"] = bundle
        env = {"GIT_TERMINAL_PROMPT": "0", "GIT_CONFIG_COUNT": str(len(config))}
        for index, (key, value) in enumerate(config.items()):
            env |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
        return GitAccess(url=url, env=env, token=token)
