import json
import sys

import pytest

from oomedic_worker.fleet.runner_settings import why_no_trials
from support.dashboard import add_runner
from support.github import commit_files, writes
from support.intake import PLATFORMS, watching
from support.rows import ask
from support.stacks import DEFAULTS, fields


def by_name(answer):
    """The gravest check of each name."""
    order = ("ok", "skipped", "warning", "failed")
    checks = sorted(answer["checks"], key=lambda check: order.index(check["state"]))
    assert all(check["mend"] for check in checks if check["state"] in ("warning", "failed"))
    return {check["name"]: check for check in checks}


def states(checks):
    return {name: check["state"] for name, check in checks.items()}


@pytest.fixture
def watch(tmp_path):
    with watching(tmp_path, app=True) as watch:
        yield watch


@pytest.fixture
def doctor(oomedic, watch):
    def run(*options, app=True, **settings):
        github = {"github_token": None, **fields(watch.hub.environment(app))}
        settings = {**DEFAULTS, **github, "memory_limit": "1GiB", **settings}
        return by_name(oomedic("doctor", "--json", *options, **settings))

    return run


def test_with_nothing_set_it_says_what_to_set_and_makes_nothing(oomedic, tmp_path):
    answer = oomedic("doctor", "--json")
    checks = by_name(answer)
    assert answer["ok"] is False
    assert "OOMEDIC_WEBHOOK_SECRET" in checks["settings"]["detail"]
    assert "oomedic connect" in checks["credentials"]["mend"]
    assert {"permissions", "database", "broker", "runners", "meter"} < checks.keys()
    assert "Mend: Run `oomedic connect" in oomedic("doctor", "--strict", status=1)
    assert not (tmp_path / "home").exists()
    assert by_name(oomedic("doctor", "--json", "--runner"))["settings"]["state"] == "ok"
    assert "OOMEDIC_CONCURRENCY" in oomedic("doctor", concurrency="many")


@pytest.mark.parametrize("app", [True, False])
def test_a_sound_set_up_passes_and_nothing_is_written(watch, doctor, app):
    watch.fail()
    add_runner(watch.context)
    names = "settings credentials permissions config database broker runners webhooks meter"
    checks = doctor("--strict", app=app)
    # Whether secrets can be hidden depends on the kernel.
    assert checks.pop("isolation")["state"] == "ok" or why_no_trials(watch.context.settings)
    assert states(checks) == dict.fromkeys(["git", *names.split()], "ok")
    assert writes(watch.hub) == []


def test_faults_on_github(watch, doctor):
    for settings, name, cause, mend in (
        ({"app": False, "github_token": "revoked"}, "credentials", "does not accept", "a new"),
        ({"github_app_key": "/absent.pem"}, "credentials", "APP_KEY", "connect"),
        ({"github_app_id": "999"}, "credentials", "App's id", "App's page"),
        ({"github_api_url": "http://127.0.0.1:1"}, "credentials", "", "OOMEDIC_GITHUB_API_URL"),
        ({"buildkite_secret": "set"}, "settings", "Buildkite", "OOMEDIC_BUILDKITE_TOKEN"),
        ({"repositories": "acme/typo"}, "permissions", "acme/typo", "/installations/new"),
    ):
        check = doctor(**settings)[name]
        assert check["state"] == "failed" and cause in check["detail"] and mend in check["mend"]

    watch.repo.push({".oomedic.toml": '[[platforms]]\nname = "a"\ntag = "a"\nrunner = "actions"'})
    watch.hub.app.permissions |= {"actions": "read", "issues": "read"}
    watch.hub.app.events.remove("push")
    checks = doctor()
    assert "lacks actions: write, issues: write, the event push" in checks["permissions"]["detail"]
    assert "init --workflow" in checks["config"]["mend"]
    watch.repo.push({".oomedic.toml": "[tets]"})
    assert "did you mean 'tests'" in doctor()["config"]["detail"]


def test_faults_of_the_service(watch, doctor):
    watch.configure(PLATFORMS)
    add_runner(watch.context, tags=["h100"])
    assert doctor()["runners"]["mend"].endswith("oomedic worker --tag b200")
    ask(watch.context, "publish", delay=-3600)
    assert doctor()["runners"]["detail"] == "Nobody is doing the service's own work."
    watch.hub.on_delivery = lambda delivery: 401
    watch.repo.push({"a.txt": ""})
    assert "could not deliver 1" in doctor()["webhooks"]["detail"]

    checks = doctor(
        database_url="postgresql://me:hunter2@127.0.0.1:1/db",
        broker_url="redis://:hunter2@127.0.0.1:1",
        dashboard_token="short",
        wrapper="no-such-wrapper run",
        tags="gpu",
    )
    expected = {"database": "failed", "broker": "failed", "meter": "failed", "settings": "warning"}
    assert expected.items() <= states(checks).items()
    assert "hunter2" not in str(checks)


def test_a_checkout_s_config(oomedic, tmp_path):
    repo = commit_files(tmp_path / "repo", {"tests/test_a.py": ""})
    for text, state, cause in (
        (None, "warning", "has no .oomedic.toml"),
        ('[tests]\nroot = "test"', "failed", "is not a folder"),
        ('[waivers]\nfiles = ["waives.txt"]', "failed", "waives.txt, which is not there"),
        ("engine = ", "failed", "not valid TOML"),
        ('[tests]\nroot = "tests"', "ok", "is valid"),
    ):
        if text:
            (repo / ".oomedic.toml").write_text(text)
        check = by_name(oomedic("doctor", "--repo", repo, "--json", "--no-collect"))["config"]
        assert check["state"] == state and cause in check["detail"]


def test_a_home_that_others_can_read_fails(oomedic, tmp_path):
    database = tmp_path / "home/oomedic.db"
    database.parent.mkdir()
    database.touch()
    database.chmod(0o644)
    for mode, state in ((0o755, "failed"), (0o700, "ok")):
        database.parent.chmod(mode)
        assert by_name(oomedic("doctor", "--json", "--runner"))["settings"]["state"] == state


def test_for_repair_alone_it_collects_a_test_and_asks_for_no_secret(oomedic, tmp_path, monkeypatch):
    files = {
        "tests/extra/test_a.py": "import absent_extra\ndef test_a(): ...\n",
        "tests/extra/test_b.py": "",
        "tests/core/test_c.py": "def test_c(): ...\n",
    }
    repo = commit_files(tmp_path / "repo", files)
    monkeypatch.chdir(repo)

    def doctor(*options, command=(sys.executable, "-m", "pytest"), status=0):
        config = f'[tests]\nroot = "tests"\ncommand = {json.dumps(command)}\n'
        (repo / ".oomedic.toml").write_text(f'{config}env.PYTEST_DISABLE_PLUGIN_AUTOLOAD = "1"')
        arguments = ("--json", "--strict", "--memory-limit", "4GiB", *options)
        return by_name(oomedic("doctor", *arguments, status=status))

    checks = doctor()
    assert checks["tests"]["detail"] == "pytest collects core/test_c.py::test_c."
    assert checks["settings"]["state"] == "skipped" and "credentials" not in checks
    named = doctor("--test", "extra/test_a.py::test_a", status=1)
    assert "absent_extra" in named["tests"]["detail"]
    assert "no-such-pytest" in doctor(command=["no-such-pytest"], status=1)["tests"]["detail"]


def test_a_source_release_has_to_be_committed_first(oomedic, tmp_path):
    check = by_name(oomedic("doctor", "--json", "--repo", tmp_path))["tests"]
    assert check["state"] == "failed" and "git init" in check["mend"]


def test_a_rule_that_would_refuse_the_branch_is_named_before_any_trial(doctor, watch):
    watch.repo.rules = ["required_signatures", "deletion"]
    assert doctor()["permissions"]["state"] == "ok"
    assert doctor(app=False)["permissions"]["detail"].endswith(": required_signatures.")
