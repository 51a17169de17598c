"""What each CI tells a job about itself, as the fields of a failure's report."""

import re
from collections.abc import Mapping

from oomedic_service.ci.events import repository_of

# By a variable that marks the CI. A field takes the first pattern whose variables are all set.
_SYSTEMS: dict[str, dict[str, tuple[str, ...]]] = {
    "GITHUB_ACTIONS": {
        "repository": ("{GITHUB_REPOSITORY}",),
        "commit": ("{GITHUB_SHA}",),
        "branch": ("{GITHUB_HEAD_REF}", "{GITHUB_REF_NAME}"),
        "pull_request": ("{GITHUB_REF}",),
        "job": ("{GITHUB_JOB}",),
        "url": ("{GITHUB_SERVER_URL}/{GITHUB_REPOSITORY}/actions/runs/{GITHUB_RUN_ID}",),
    },
    "GITLAB_CI": {
        "repository": ("{CI_EXTERNAL_PULL_REQUEST_TARGET_REPOSITORY}", "{CI_PROJECT_PATH}"),
        "commit": ("{CI_COMMIT_SHA}",),
        "branch": ("{CI_COMMIT_REF_NAME}",),
        "pull_request": ("{CI_EXTERNAL_PULL_REQUEST_IID}",),
        "job": ("{CI_JOB_NAME}",),
        "url": ("{CI_JOB_URL}",),
    },
    "BUILDKITE": {
        "repository": ("{BUILDKITE_REPO}",),
        "commit": ("{BUILDKITE_COMMIT}",),
        "branch": ("{BUILDKITE_BRANCH}",),
        "pull_request": ("{BUILDKITE_PULL_REQUEST}",),
        "job": ("{BUILDKITE_LABEL}",),
        "url": ("{BUILDKITE_BUILD_URL}#{BUILDKITE_JOB_ID}",),
        "labels": ("queue={BUILDKITE_AGENT_META_DATA_QUEUE}",),
    },
    "JENKINS_URL": {
        "repository": ("{GIT_URL}",),
        "commit": ("{ghprbActualCommit}", "{GIT_COMMIT}"),
        "branch": ("{CHANGE_BRANCH}", "{BRANCH_NAME}", "{GIT_BRANCH}"),
        "pull_request": ("{CHANGE_ID}", "{ghprbPullId}"),
        "job": ("{JOB_NAME}/{STAGE_NAME}", "{JOB_NAME}"),
        "url": ("{BUILD_URL}",),
        "good": ("{GIT_PREVIOUS_SUCCESSFUL_COMMIT}",),
    },
    "CIRCLECI": {
        "repository": ("{CIRCLE_PROJECT_USERNAME}/{CIRCLE_PROJECT_REPONAME}",),
        "commit": ("{CIRCLE_SHA1}",),
        "branch": ("{CIRCLE_BRANCH}",),
        "pull_request": ("{CIRCLE_PULL_REQUEST}",),
        "job": ("{CIRCLE_JOB}",),
        "url": ("{CIRCLE_BUILD_URL}",),
    },
    "TF_BUILD": {
        "repository": ("{BUILD_REPOSITORY_URI}",),
        "commit": ("{SYSTEM_PULLREQUEST_SOURCECOMMITID}", "{BUILD_SOURCEVERSION}"),
        "branch": ("{SYSTEM_PULLREQUEST_SOURCEBRANCH}", "{BUILD_SOURCEBRANCH}"),
        "pull_request": ("{SYSTEM_PULLREQUEST_PULLREQUESTNUMBER}",),
        "job": ("{SYSTEM_JOBDISPLAYNAME}",),
    },
}
_NUMBER = re.compile(r"(?:^|/pull/)(\d+)(?:/merge)?$")


def describe_job(environment: Mapping[str, str]) -> dict[str, str]:
    given = {name: value for name, value in environment.items() if value}
    patterns = next((fields for mark, fields in _SYSTEMS.items() if mark in given), {})
    found = {field: _first(choices, given) for field, choices in patterns.items()}
    number = _NUMBER.search(found.get("pull_request") or "")
    found["pull_request"] = number[1] if number else None
    found["repository"] = repository_of(found.get("repository") or "")
    # Buildkite says "HEAD" for a build that a person started.
    if not re.fullmatch(r"[0-9a-f]{40}", found.get("commit") or ""):
        found["commit"] = None
    return {field: value for field, value in found.items() if value}


def _first(patterns: tuple[str, ...], given: Mapping[str, str]) -> str | None:
    for pattern in patterns:
        try:
            return pattern.format_map(given)
        except KeyError:
            continue
    return None
