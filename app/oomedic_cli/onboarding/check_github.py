"""`doctor`'s checks of the credentials, and of each repository on GitHub. They only read."""

from collections.abc import Iterator
from datetime import timedelta

from oomedic.config import FILE_NAME, Config, parse_config
from oomedic.errors import InputError
from oomedic_cli.onboarding import check_config
from oomedic_cli.onboarding.checkup import Check
from oomedic_service.context import Context
from oomedic_service.github import (
    APP_EVENTS,
    BRANCH_PREFIX,
    GitHub,
    NoAccess,
    Refused,
    Repo,
    Unavailable,
    app_permissions,
)
from oomedic_service.github.records import RepositoryInfo
from oomedic_service.store.columns import now

_LEVELS = ("none", "read", "write", "admin")
_CONNECT = "Run `oomedic connect OWNER/NAME --url URL` to create a GitHub App, or set a token."
_REACH = "Check OOMEDIC_GITHUB_API_URL, this machine's proxy, and SSL_CERT_FILE for a private CA."
_BARRING_RULES = {
    *("creation", "update", "pull_request", "required_status_checks", "required_linear_history"),
    *("branch_name_pattern", "commit_message_pattern"),
    *("commit_author_email_pattern", "committer_email_pattern"),
}


def check_github(context: Context, configs: dict[str, Config]) -> Iterator[Check]:
    """Fills `configs` with each repository's config."""
    credentials = _credentials(context)
    yield credentials
    if credentials.state != "ok":
        yield Check("permissions", "skipped", "There are no working credentials.")
        return
    for name in context.settings.repositories:
        try:
            yield from _repository(context.github, name, configs)
        except (Refused, Unavailable) as error:
            mend = _REACH
            if isinstance(error, Refused | NoAccess):
                mend = _give_access(context.github, name)
            yield Check("permissions", "failed", f"{name}: {error}.", mend)
    yield from _undelivered(context.github)


def _credentials(context: Context) -> Check:
    try:
        context.settings.require(github=True)
        context.settings.github_app_pem()
        identity = context.github.identity()
    except InputError as error:
        return Check("credentials", "failed", f"{error}.", _CONNECT)
    except (NoAccess, Refused) as error:
        mend = "Set a new OOMEDIC_GITHUB_TOKEN: this one is mistyped, expired or revoked."
        if context.github.is_app:
            mend = "Set OOMEDIC_GITHUB_APP_ID and a new OOMEDIC_GITHUB_APP_KEY from the App's page."
        return Check("credentials", "failed", f"{error}.", mend)
    except Unavailable as error:
        return Check("credentials", "failed", f"{error}.", _REACH)
    return Check("credentials", "ok", f"{context.github.web_url} knows them as {identity.login}.")


def _give_access(github: GitHub, name: str) -> str:
    login = github.identity().login
    if github.is_app:
        page = f"{github.web_url}/apps/{login.removesuffix('[bot]')}/installations/new"
        return f"Check the name, and install the App on it with all that it asks for: {page}"
    return f"Check the name, and give {login} and the token write access to {name}."


def _repository(github: GitHub, name: str, configs: dict[str, Config]) -> Iterator[Check]:
    repo = github.repository(name)
    info = repo.info()
    place = f"{name}'s {info.default_branch}"
    try:
        content = repo.file(FILE_NAME, info.default_branch)
        config = configs[name] = parse_config(content or b"")
        config_check = check_config.absent(place)
        if content is not None:
            config_check = check_config.check_named_files(
                place, config, lambda path: repo.file(path, info.default_branch) is not None
            )
    except InputError as error:
        config_check = check_config.faulty(place, error)
    except Refused as error:
        config_check = Check("config", "skipped", f"{place} cannot be read: {error}.")
    yield _permissions(github, repo, info, check_config.uses_actions(configs.get(name, Config())))
    yield config_check
    yield from _branch_rules(github, repo)


def _permissions(github: GitHub, repo: Repo, info: RepositoryInfo, dispatch: bool) -> Check:
    name = repo.full_name
    if info.archived:
        mend = "Unarchive it, or take it out of OOMEDIC_REPOSITORIES."
        return Check("permissions", "failed", f"{name} is archived.", mend)
    if info.full_name.lower() != name.lower():
        mend = f"Write {info.full_name} in OOMEDIC_REPOSITORIES: webhooks carry the new name."
        return Check("permissions", "failed", f"{name} has been renamed.", mend)
    installation = repo.installation()
    if installation is None:
        if not info.can_push:
            detail = f"{name}: the token's owner cannot push."
            return Check("permissions", "failed", detail, _give_access(github, name))
        # Raises if the token cannot read CI's runs.
        list(repo.runs(limit=1))
        detail = f"{name}: the token reads CI, and its owner can push. Writing was not tried."
        return Check("permissions", "ok", detail)
    lacking = [
        f"{scope}: {level}"
        for scope, level in app_permissions(dispatch).items()
        if installation.permissions.get(scope) not in _LEVELS[_LEVELS.index(level) :]
    ]
    lacking += (f"the event {event}" for event in APP_EVENTS if event not in installation.events)
    if lacking:
        mend = (
            "Add them under the App's Permissions & events, and accept that for the installation."
        )
        return Check("permissions", "failed", f"{name}: the App lacks {', '.join(lacking)}.", mend)
    return Check("permissions", "ok", f"{name}: the App has the permissions and events it needs.")


def _branch_rules(github: GitHub, repo: Repo) -> Iterator[Check]:
    """GitHub would otherwise refuse the bot's branch only once the trials are spent."""
    # GitHub signs an App's commits, and not a token's.
    barring = _BARRING_RULES | (set() if github.is_app else {"required_signatures"})
    if rules := ", ".join(sorted(repo.branch_rules(f"{BRANCH_PREFIX}test") & barring)):
        detail = f"{repo.full_name}: these rules may refuse the bot's branches: {rules}."
        mend = f"Exclude {BRANCH_PREFIX}** from their ruleset, or let the bot bypass it."
        yield Check("permissions", "warning", detail, mend)


def _undelivered(github: GitHub) -> Iterator[Check]:
    try:
        missed = github.missed_deliveries(now() - timedelta(hours=1))
    except (Refused, Unavailable) as error:
        yield Check(
            "webhooks", "skipped", f"GitHub's list of deliveries is not to be had: {error}."
        )
        return
    if missed:
        mend = (
            "Run `oomedic serve` where the App's webhook URL points, with the App's secret in "
            "OOMEDIC_WEBHOOK_SECRET. The App's Advanced page shows each answer."
        )
        yield Check(
            "webhooks", "warning", f"GitHub could not deliver {len(missed)} this hour.", mend
        )
