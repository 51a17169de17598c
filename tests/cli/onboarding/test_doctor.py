import pytest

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
    assert states(doctor("--strict", app=app)) == dict.fromkeys(names.split(), "ok")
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
        check = by_name(oomedic("doctor", "--repo", repo, "--json"))["config"]
        assert check["state"] == state and cause in check["detail"]
