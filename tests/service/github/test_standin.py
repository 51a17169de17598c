"""The stand-in refuses what GitHub refuses. Otherwise it would agree with our mistakes."""

import json
import os
import re
import shlex
import subprocess
import sys
import time
from dataclasses import replace

import httpx
import jwt
import pytest

from oomedic_service.github import GitHub, NotFound, Refused
from support.openapi import SPEC_VARIABLE, description
from support.stacks import absent

client = httpx.Client(trust_env=False)


def test_the_description_catches_departures(hub, repo, hosted):
    spec = description() or absent(f"{SPEC_VARIABLE} is not set: .ci/github-spec gets the file")
    repo.create_issue("Title", "", ())
    [honest] = hub.exchanges
    answer = json.loads(honest.response)
    departures = {
        "no such route": {"path": "/repos/acme/engine/issue"},
        "unknown parameter": {"query": {"draft": "1"}},
        "unknown key lables": {"request": b'{"title": "x", "lables": []}'},
        "'title' is a required": {"request": b"{}"},
        "undescribed status 200": {"status": 200},
        "is not of type 'integer'": {"response": json.dumps(answer | {"number": "1"}).encode()},
    }
    assert spec.faults(honest) == []
    for words, changes in departures.items():
        assert words in " ".join(spec.faults(replace(honest, **changes)))


def test_a_tree_without_its_base_has_nothing_else(repo, hosted):
    files = {"a/new.bin": ("100755", b"\xff\r\n")}
    alone, added = (repo.create_tree(files, base) for base in (None, repo.commit("main").tree))
    assert hosted.git("ls-tree", "-r", "--name-only", alone) == "a/new.bin"
    assert len(hosted.git("ls-tree", "-r", added).splitlines()) == 4
    assert hosted.read("a/new.bin", added) == b"\xff\r\n"


def test_refs_only_move_forward_and_pull_requests_are_not_doubled(repo, hosted):
    old, new = hosted.tip(), hosted.push({"x": "1"}, branch="topic")
    repo.create_pull("topic", "main", "Title", "", draft=False)
    for words, call in {
        "already exists": lambda: repo.create_branch("topic", new),
        "not a fast forward": lambda: repo.advance_branch("topic", old),
        "A pull request already exists": lambda: repo.create_pull("topic", "main", "T", "", False),
        "title is too long": lambda: repo.edit_pull(1, title="x" * 257),
        "body is too long": lambda: repo.edit_pull(1, body="x" * 65_537),
    }.items():
        with pytest.raises(Refused, match=words) as refusal:
            call()
        assert refusal.value.status == 422


def test_mergeability_and_the_merge_ref_follow_the_base(repo, hosted):
    hosted.push({"a/list.txt": "one\n2\n3\n4\n5\n"}, branch="topic")
    hosted.open_pull("topic")
    hosted.push({"a/list.txt": "1\n2\n3\n4\nfive\n"})
    assert repo.pull(1).mergeable
    assert hosted.read("a/list.txt", "refs/pull/1/merge") == b"one\n2\n3\n4\nfive\n"
    hosted.push({"a/list.txt": "uno\n2\n3\n4\nfive\n"})
    assert repo.pull(1).mergeable is False


def test_a_private_repository_hides_from_strangers(hub, repo, hosted):
    assert client.get(hosted.api_url).status_code == 404
    del hosted.permissions["oomedic-bot"]
    with pytest.raises(NotFound):
        repo.info()


@pytest.mark.parametrize(("seconds", "status"), [(540, 200), (900, 401), (-10, 401)])
def test_a_jwt_must_be_fresh_and_short_lived(hub, seconds, status):
    claims = {
        "iss": str(hub.app.id),
        "iat": int(time.time()) - 60,
        "exp": int(time.time()) + seconds,
    }
    headers = {"Authorization": f"Bearer {jwt.encode(claims, hub.app.key, 'RS256')}"}
    assert client.get(f"{hub.api_url}/app", headers=headers).status_code == status


def test_storage_notices_credentials(hub, hosted):
    headers = {"Authorization": f"Bearer {hub.token}"}
    job = hosted.finish_job("log")
    link = client.get(f"{hosted.api_url}/actions/jobs/{job.id}/logs", headers=headers)
    assert not link.headers["location"].startswith(f"{hub.url}/")
    assert client.get(link.headers["location"], headers=headers).status_code == 403
    assert hub.leaks.pop() == headers["Authorization"]


def test_a_manifest_becomes_an_app_once(hub, hosted):
    manifest = {"name": "My App", "url": hub.url, "redirect_url": "http://127.0.0.1:1/done"}
    github = GitHub(hub.api_url)
    page = client.post(
        f"{github.new_app_url('acme')}?state=abc", data={"manifest": json.dumps(manifest)}
    )
    back = client.post(hub.url + re.search('action="(.*?)"', page.text)[1]).next_request.url
    app = github.convert_manifest(back.params["code"])

    assert back.params["state"] == "abc"
    assert GitHub(hub.api_url, app_id=app.id, private_key=app.pem).identity().login == "my-app[bot]"
    with pytest.raises(NotFound):
        github.convert_manifest(back.params["code"])


def test_a_pull_requests_page_shows_it(hosted):
    sha = hosted.push({"README.md": "<b>new</b>\n"}, branch="topic")
    pull = hosted.open_pull("topic", title="<i>Title</i>", body="| a |\n|---|\n| b |", draft=True)
    page = client.get(pull.html_url)
    assert "&lt;i&gt;Title" in page.text and "<td>b</td>" in page.text
    assert "<ins>+&lt;b&gt;new" in page.text
    assert page.headers["content-security-policy"].startswith("default-src 'none'")
    assert '<span id="L1">' in client.get(f"{hosted.html_url}/blob/{sha}/README.md").text


def test_as_a_process_it_takes_a_push_and_a_failed_job(tmp_path, source):
    arguments = [
        tmp_path / "hub",
        f"--repository=acme/engine={source}",
        "--webhook=http://127.0.0.1:1/",
    ]
    command = [sys.executable, "-m", "oomedic_cli.standin", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            lines = (shlex.split(process.stdout.readline())[1] for _ in range(4))
            variables = dict(line.split("=", 1) for line in lines)
            token = variables["OOMEDIC_GITHUB_TOKEN"]
            github = GitHub(variables["OOMEDIC_GITHUB_API_URL"], token=token)
            repo = github.repository(variables["OOMEDIC_REPOSITORIES"])
            access = repo.git_access()
            push = ["git", "-C", source, "push", "-q", access.url, "main:topic"]
            subprocess.run(push, env=access.env | {"PATH": os.environ["PATH"]}, check=True)
            headers = {"Authorization": f"Bearer {token}"}
            client.post(f"{repo.html_url}/jobs?branch=topic", content=b"log", headers=headers)
            assert [run.head_sha for run in repo.runs()] == [repo.branch_tip("topic")]
        finally:
            process.terminate()
