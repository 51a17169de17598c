import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from oomedic.errors import InputError
from oomedic_service.github import GitHub, NoAccess, NotFound, Refused, Unavailable, web_url
from support.ci_server import ci_server
from support.github import writes


@pytest.mark.parametrize(
    ("api", "web"),
    [
        ("https://api.github.com/", "https://github.com"),
        ("https://api.acme.ghe.com", "https://acme.ghe.com"),
        ("https://api.example.invalid/api/v3", "https://api.example.invalid"),
    ],
)
def test_the_web_address_follows_from_the_api(api, web):
    assert web_url(api) == web


@pytest.mark.parametrize("name", ["engine", "acme/..", "../engine", "a/b/c", "a/b?x=1", "a/b\n"])
def test_a_name_that_is_no_repository_is_refused(github, name):
    with pytest.raises(InputError, match="owner/name"):
        github.repository(name)


def test_reads_files_and_commits(repo, hosted):
    first = hosted.tip()
    large = os.urandom(2**20 + 1)
    second = hosted.push({"with space/é#.bin": large, "a/list.txt": "1\n"}, message="Shorten")
    other = hosted.push({"README.md": "x\n"}, branch="feature/x")

    assert repo.info().default_branch == "main"
    assert repo.file("README.md", "main") == b"An engine.\n"
    assert repo.file("with space/é#.bin", second) == large
    for missing in ("a", "nothing", "../../other/contents/x"):
        assert repo.file(missing, "main") is None
    assert (repo.branch_tip("feature/x"), repo.branch_tip("feature")) == (other, None)
    assert repo.commit("main") == repo.commit(second)
    assert (repo.commit(second).parents, repo.commit(second).message) == ((first,), "Shorten")
    assert repo.commit("f" * 40) is None
    assert repo.is_ancestor(first, other) and repo.is_ancestor(first, first)
    assert not repo.is_ancestor(other, first) and not repo.is_ancestor("f" * 40, first)
    assert repo.merge_base("main", "feature/x") == second
    assert repo.changed_files(second, other) == {"README.md": "@@ -1 +1 @@\n-An engine.\n+x"}


@pytest.mark.parametrize(
    ("role", "may"), [("admin", True), ("maintain", True), ("triage", False), (None, False)]
)
def test_who_may_write(repo, hosted, role, may):
    if role:
        hosted.set_permission("someone", role)
    assert repo.can_write("someone") is may


def test_a_fork_and_an_unknown_origin_both_count_as_forks(repo, hosted):
    fork = hosted.fork("outsider")
    sha = fork.push({"README.md": "mine\n"}, branch="patch")
    theirs = hosted.open_pull("patch", author="outsider", fork=fork)
    hosted.push({"README.md": "ours\n"}, branch="patch")
    ours = hosted.open_pull("patch")
    their_job, our_job = (hosted.finish_job("log", pull=pull) for pull in (theirs, ours))

    run = repo.run(their_job.run.id)
    assert (run.from_fork, run.head_repository, run.pull_requests) == (True, "outsider/engine", ())
    assert repo.run(our_job.run.id).pull_requests == (2,)
    assert not repo.run(our_job.run.id).from_fork and not repo.pull(2).from_fork
    assert [pull.number for pull in repo.pulls(head="outsider:patch")] == [1]
    assert [pull.number for pull in repo.pulls(head="patch")] == [2]
    assert [pull.head_sha for pull in repo.pulls_of_commit(sha)] == [sha]

    their_job.run.source = theirs.source = None
    assert repo.run(their_job.run.id).from_fork and repo.pull(1).from_fork
    # GitHub's description does not allow for the null that a deleted fork leaves.
    del hosted.hub.exchanges[-2:]


def test_lists_runs_and_jobs_across_pages(repo, hosted):
    green = hosted.finish_job("", conclusion="success")
    red = hosted.finish_job("", name="shard-0")
    for shard in range(1, 105):
        hosted.finish_job(None, name=f"shard-{shard}", run=red.run)

    assert len({job.name for job in repo.jobs(red.run.id)}) == 105
    assert repo.job(red.id).labels == ("self-hosted", "gpu")
    assert [run.id for run in repo.runs(workflow="ci.yml", status="success")] == [green.run.id]
    assert [run.id for run in repo.runs(branch="main", limit=1)] == [red.run.id]
    assert not list(repo.runs(created_after=datetime.now(UTC) + timedelta(minutes=1)))


def test_a_log_comes_from_another_origin_without_credentials(hub, repo, hosted):
    job = hosted.finish_job("line\n" * 100_000, log_after=1)

    with pytest.raises(NotFound) as late:
        repo.job_log(job.id)
    with repo.job_log(job.id) as chunks:
        assert b"".join(chunks) == b"line\n" * 100_000
    hub.faults.add("disconnect", path="/blobs/")
    with pytest.raises(Unavailable), repo.job_log(job.id):
        pass
    job.expired = True
    with pytest.raises(NotFound) as expired:
        repo.job_log(job.id)

    assert (late.value.status, expired.value.status, hub.leaks) == (404, 410, [])


def test_a_server_that_gives_only_the_essentials_will_do_and_any_other_is_named():
    ours = {"id": 1, "full_name": "acme/engine"}
    with ci_server() as server:
        server.pages |= {
            "/repos/acme/engine": ours | {"default_branch": "main"},
            "/repos/acme/engine/actions/jobs/1/logs": "no redirect",
            "/repos/acme/engine/actions/runs/1": {"id": 1, "head_sha": "a" * 40},
            "/repos/acme/engine/actions/runs/2": {"id": 2},
            "/repos/acme/engine/pulls/1": {},
        }
        repo = GitHub(server.url, token="token").repository("acme/engine")
        assert repo.git_access().url == f"{server.url}/acme/engine.git"
        with repo.job_log(1) as chunks:
            assert b"".join(chunks) == b"no redirect"
        assert repo.run(1).from_fork
        with pytest.raises(Refused, match=r"head_sha.*OOMEDIC_GITHUB_API_URL"):
            repo.run(2)
        with pytest.raises(Refused, match="not GitHub's"):
            repo.pull(1)


def test_a_comment_is_made_once_and_then_edited(hub, repo, hosted):
    issue = hosted.open_issue("A question")
    hosted.comment(issue.number, "Mine.\n\n<!-- oomedic:answer-1 -->", author="outsider")
    hub.faults.add("lost_reply", "POST", "/comments")

    with pytest.raises(Unavailable):
        repo.comment(issue.number, "answer-1", "First.")
    repo.comment(issue.number, "answer-1", "First.")
    assert len(writes(hub)) == 1
    link = repo.comment(issue.number, "answer-1", "Second.\n" * 20_000)

    theirs, ours = issue.comments
    assert theirs.body.startswith("Mine.") and ours.body.startswith("Second.")
    assert link.endswith(f"#issuecomment-{ours.id}")


@pytest.mark.parametrize("fault", ["502", "disconnect"])
def test_a_failed_write_is_not_repeated(hub, repo, hosted, fault):
    hub.faults.add(fault, "POST", times=20)
    with pytest.raises(Unavailable) as raised:
        repo.create_issue("Once", "", ())
    assert (len(writes(hub)), raised.value.seconds) == (1, 1)


@pytest.mark.parametrize("fault", ["rate_limit", "secondary_limit"])
def test_a_rate_limit_stops_further_requests_without_sleeping(hub, repo, fault):
    hub.faults.add(fault, seconds=900)
    for _ in range(3):
        with pytest.raises(Unavailable, match="rate limit") as raised:
            repo.info()
        assert 700 < raised.value.seconds <= 901
    assert len(hub.exchanges) == 1


def test_writes_are_paced_on_github_com_only(hub, github, hosted):
    for gateway, paced in ((github, False), (GitHub(hub.url, token=hub.token), True)):
        repo = gateway.repository(hosted.full_name)
        repo.create_issue("First", "", ())
        gateway.pace()
        for _ in range(50):
            repo.add_labels(1, ["oom"])
        if paced:
            with pytest.raises(Unavailable, match="pacing"):
                gateway.pace()
        else:
            gateway.pace()


def test_an_unreachable_github_is_waited_for(hub, repo):
    repo.info()
    hub.stop()
    with pytest.raises(Unavailable, match="cannot reach GitHub"):
        repo.info()


def test_a_refusal_gives_githubs_reason(repo):
    with pytest.raises(Refused, match="No commits between main and main"):
        repo.create_pull("main", "main", "Title", "", draft=False)


def test_threads_share_a_gateway(repo, hosted):
    for number in range(1, 9):
        hosted.open_issue(f"Issue {number}")
    numbers = list(range(1, 9)) * 5
    with ThreadPoolExecutor(8) as pool:
        assert [issue.number for issue in pool.map(repo.issue, numbers)] == numbers


def test_a_wrong_token_is_named(hub, hosted):
    with pytest.raises(NoAccess, match="OOMEDIC_GITHUB_TOKEN"):
        GitHub(hub.api_url, token="ghp_wrong").repository(hosted.full_name).info()


def test_an_app_renews_its_token(hub, as_app, hosted):
    def minted():
        return sum(it.path.endswith("/access_tokens") for it in hub.exchanges)

    repo = as_app.repository(hosted.full_name)
    repo.info(), repo.info()
    assert (minted(), as_app.identity().login) == (1, "oomedic[bot]")

    hub.expire_tokens()
    hub.accounts.token_seconds = 200
    repo.create_issue("After the token was revoked", "", ())
    assert (minted(), len(hosted.issues)) == (2, 1)
    repo.info()
    assert minted() == 3, "a token that is about to expire is not used"


def test_an_app_asks_only_for_what_it_was_granted(hub, as_app, hosted):
    hub.app.permissions |= {"actions": "read", "administration": "write"}
    del hub.app.permissions["issues"]
    repo = as_app.repository(hosted.full_name)

    assert repo.installation().permissions["actions"] == "read"
    with pytest.raises(Refused, match="not accessible"):
        repo.create_issue("Title", "", ())
    (request,) = (it.request for it in hub.exchanges if it.path.endswith("/access_tokens"))
    assert b"administration" not in request and b'"repositories": ["engine"]' in request

    hub.app.permissions["issues"] = "write"
    assert repo.create_issue("Once it is granted", "", ()).number == 1


def test_an_app_says_what_is_wrong_with_it(hub, as_app, hosted):
    hub.app.installed = False
    with pytest.raises(NoAccess, match="not installed on acme/engine"):
        as_app.repository(hosted.full_name).info()
    with pytest.raises(NoAccess, match="the App's id"):
        GitHub(hub.api_url, app_id=7, private_key=hub.app.private_key).app()
    with pytest.raises(NoAccess, match="PEM"):
        GitHub(hub.api_url, app_id=hub.app.id, private_key="not a key").app()


def test_git_gets_a_token_that_only_reads_and_leaves_no_trace(as_app, hosted, tmp_path):
    access = as_app.repository(hosted.full_name).git_access()

    def git(*args, env):
        quiet = {"GIT_TERMINAL_PROMPT": "0"}
        return subprocess.run(["git", *args], cwd=tmp_path, env=os.environ | quiet | env).returncode

    assert git("clone", "-q", access.url, "anonymous", env={}) != 0
    assert git("clone", "-q", access.url, "clone", env=access.env) == 0
    assert git("-C", "clone", "push", "-q", "origin", "main:new", env=access.env) != 0
    assert "Authorization" not in (tmp_path / "clone/.git/config").read_text()
    assert access.token not in repr(access)


def test_finds_the_deliveries_that_never_arrived(hub, as_app, github, hosted):
    start = datetime.now(UTC)
    hub.on_delivery = lambda delivery: 503
    lost, resent = hosted.finish_job(""), hosted.finish_job("")
    hub.on_delivery = lambda delivery: 202
    for _ in range(120):
        hosted.finish_job(None, run=lost.run)
    hub.send(resent.delivery)

    (missed,) = as_app.missed_deliveries(start)
    assert missed.guid == lost.delivery.guid
    assert as_app.delivery_payload(missed.id)["workflow_job"]["id"] == lost.id
    assert as_app.missed_deliveries(start + timedelta(hours=1)) == []
    assert github.missed_deliveries(start) == []
