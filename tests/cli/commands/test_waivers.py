import json
from datetime import UTC, datetime, timedelta

from typer.testing import CliRunner

from oomedic_cli.main import build_app
from oomedic_worker.investigation.checkout import git
from support.waived import ROOT, WAIVES, tree_of

OLD = "full:H100/test_m.py::test_a[x] SKIP (https://bugs.example/1)\n"
NEW = "full:B200/test_m.py SKIP (hangs [bold])\n"


def commit(folder, waives, days_ago):
    tree_of(folder, {WAIVES: waives})
    when = (datetime.now(UTC) - timedelta(days=days_ago, hours=1)).isoformat()
    git(folder, "add", ".")
    identity = ["-c", "user.name=ci", "-c", "user.email=ci@example.org"]
    git(folder, *identity, "commit", "-m", "waive", env={"GIT_COMMITTER_DATE": when})
    return git(folder, "rev-parse", "HEAD")


def waivers(folder, *options):
    result = CliRunner().invoke(
        build_app(("waivers",)), ["waivers", "--repo", str(folder), *options]
    )
    assert result.exit_code == 0, result.exception
    return json.loads(result.stdout)["waivers"] if "--json" in options else result.stdout


def history(folder):
    config = f'[tests]\nroot = "{ROOT}"\n'
    tree_of(folder, {f"{ROOT}/test_m.py": "def test_a(): ...\n", ".oomedic.toml": config})
    git(folder, "init")
    first = commit(folder, OLD, 30)
    commit(folder, NEW + OLD, 2)
    return first


def test_lists_platform_bug_and_age_oldest_first(tmp_path):
    first = history(tmp_path)
    tree_of(tmp_path, {WAIVES: f"test_m.py::test_a[y] SKIP\n{NEW}{OLD}"})
    rows = waivers(tmp_path, "--json")
    assert [(r["platform"], r["bug_url"], r["age_days"], r["runnable_id"]) for r in rows] == [
        ("H100", "https://bugs.example/1", 30, "test_m.py::test_a[x]"),
        ("B200", None, 2, None),
        (None, None, None, "test_m.py::test_a[y]"),
    ]
    assert rows[0]["commit"] == first
    assert waivers(tmp_path, "--platform", "B200").splitlines() == [
        "AGE      PLATFORM  BUG           TEST",
        "2 d      B200      hangs [bold]  test_m.py",
        "unknown  all       none          test_m.py::test_a[y]",
        "",
        "2 waivers.",
    ]


def test_a_shallow_clone_does_not_make_waivers_young(tmp_path):
    history(tmp_path / "full")
    git(tmp_path, "clone", "--depth=1", (tmp_path / "full").as_uri(), "shallow")
    assert [row["age_days"] for row in waivers(tmp_path / "shallow", "--json")] == [None, None]


def test_needs_neither_git_nor_waivers(tmp_path):
    assert waivers(tmp_path) == "No waivers.\n"
    tree_of(tmp_path, {WAIVES: OLD})
    assert [row["commit"] for row in waivers(tmp_path, "--json")] == [None]


def test_a_platform_has_the_waivers_of_its_architecture(tmp_path):
    lines = "full:sm100/a.py SKIP # (https://bugs.example/2)\nfull:sm90/b.py SKIP\n"
    tree_of(tmp_path, {WAIVES: lines})
    rows = waivers(tmp_path, "--platform", "B200_PCIe", "--json")
    assert [(row["test"], row["reason"]) for row in rows] == [("a.py", "https://bugs.example/2")]
