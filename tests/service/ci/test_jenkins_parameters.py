"""A freestyle build names its checkout, and a parameter may name another commit."""

from support.ci_server import git_checkout, jenkins_hook, pipeline_build, send
from support.intake import failure_log

ROUTE = "/webhooks/jenkins"


def test_the_pull_request_builders_head_outranks_its_own_merge(watch, server):
    pull = watch.propose(fork=True)
    server.pages = {"/job/nightly/12/consoleText": failure_log()}
    given = {"ghprbActualCommit": pull.head_sha, "ghprbPullId": str(pull.number)}
    assert send(watch, ROUTE, jenkins_hook("8" * 40, parameters=given)).decision == "needs_approval"


def test_another_repositorys_commit_is_passed_over(watch, server):
    server.pages = pipeline_build([git_checkout(watch.repo.tip())], {"only": failure_log()})
    hook = jenkins_hook(watch.repo.tip(), parameters={"TOOLS_COMMIT": "8" * 40})
    assert send(watch, ROUTE, hook).decision == "opened"
