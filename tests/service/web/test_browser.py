import re

import pytest
from playwright.sync_api import expect

from oomedic_cli.demo.sample import GREEDY_TEST, build_sample
from oomedic_service.store.models import Bug, Investigation
from oomedic_service.store.results import store_trial
from oomedic_service.web import sign_in_link
from support import reports
from support.browser import NARROW, WIDE, chromium, serving
from support.dashboard import HOSTILE, add_bug, add_investigation, fill_with
from support.draining import drain
from support.github import commit_files, standin
from support.processes import Deployment, wait_for
from support.rows import rows
from support.stacks import DASHBOARD_TOKEN, REPOSITORY, WEBHOOK_SECRET, fields, open_context

pytestmark = pytest.mark.browser
PARAMETER = "<img src=x onerror=window.owned=1>"


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    with browser.new_context(viewport=WIDE) as window:
        window.set_default_timeout(120_000)
        page = window.new_page()
        # A style, script or picture that the policy refuses is reported in the console.
        page.faults = []
        page.on("pageerror", lambda error: page.faults.append(error.message))
        page.on("console", lambda line: "Security" in line.text and page.faults.append(line.text))
        yield page
        assert page.faults == []


def is_unharmed(page):
    return page.evaluate("window.owned === undefined && !document.querySelector('main img')")


def test_from_signing_in_to_the_evidence_and_a_retry(page, tmp_path):
    sample = build_sample(tmp_path / "sample")
    tests = sample.path / "tests/test_generation.py"
    hostile = (
        f"@pytest.mark.parametrize('name', [{PARAMETER!r}])\n"
        f"def test_long_context(name):\n    print({HOSTILE!r})"
    )
    text = "import pytest\n" + tests.read_text().replace("def test_long_context():", hostile)
    commit_files(sample.path, {"tests/test_generation.py": text, "tests/waives.txt": ""})
    log = sample.run_ci(GREEDY_TEST, commit="main").stdout

    with standin(tmp_path) as hub:
        repo = hub.add_repository(REPOSITORY, sample.path)
        settings = {**fields(hub.environment()), "memory_limit": "4GiB"}
        with open_context(tmp_path / "home", **settings) as context, serving(context) as url:
            hub.set_webhook(f"{url}/webhooks/github", WEBHOOK_SECRET)
            repo.finish_job(log)
            drain(context, skip_waits=1)

            page.goto(url)
            page.get_by_label("Dashboard token").fill(DASHBOARD_TOKEN)
            page.keyboard.press("Enter")
            page.get_by_label("Search").fill("onerror")
            page.keyboard.press("Enter")
            expect(page).to_have_url(re.compile("q=onerror"))
            page.locator("#in_review").get_by_role("link", name="context").press("Enter")
            expect(page.locator("h1")).to_have_text(f"test_long_context[{PARAMETER}]")
            expect(page.locator("#verdict h2")).to_contain_text("Tuning")
            expect(page.locator("#patch .good")).to_contain_text("free_gpu_memory_fraction=0.8")
            expect(page.locator("svg.chart")).to_have_count(3)
            assert is_unharmed(page)

            with page.expect_download() as download:
                page.get_by_role("link", name="fix.patch").click()
            assert b"free_gpu_memory_fraction=0.8" in download.value.path().read_bytes()
            page.get_by_text("Figures and logs").press("Enter")
            page.get_by_label("Log of trial 1").click()
            expect(page.locator("pre")).to_contain_text(HOSTILE)
            assert is_unharmed(page)
            page.go_back()
            page.get_by_role("link", name="Open the report").click()
            expect(page.locator("h1")).to_contain_text("Tuning")
            page.go_back()

            page.get_by_role("button", name="Retry").press("Enter")
            expect(page.locator("#progress")).to_contain_text("Queued")
            assert [row.state for row in rows(context, Investigation)] == ["done", "queued"]


def test_every_page_fits_a_phone_and_runs_no_hostile_text(page, context):
    paths = fill_with(context, HOSTILE + "W" * 150)
    with serving(context) as url:
        page.goto(sign_in_link(url, DASHBOARD_TOKEN))
        for path in (*paths, "/api"):
            assert page.goto(url + path).status == 200
            page.evaluate(
                "for (const fold of document.querySelectorAll('details')) fold.open = true"
            )
            assert is_unharmed(page), path
            for size in (NARROW, WIDE):
                page.set_viewport_size(size)
                # Cards clip what they hold, so their own overflow counts too.
                too_wide = page.evaluate(
                    "[...document.querySelectorAll('html, .card')]"
                    ".filter(it => it.scrollWidth > it.clientWidth + 1)"
                    ".map(it => it.id || it.tagName)"
                )
                assert too_wide == [], (path, size)

        background = "getComputedStyle(document.body).backgroundColor"
        light = page.evaluate(background)
        page.emulate_media(color_scheme="dark")
        assert page.evaluate(background) != light

        page.goto(f"{url}/investigations/1/report")
        assert page.evaluate("[window.owned, window.origin]") == [None, "null"]
        page.faults.clear()


def test_a_running_bug_s_page_follows_its_trials(page, context):
    trials = reports.tuning().trials
    running = add_investigation(context, add_bug(context, state="running"), trials=trials[:1])
    with serving(context) as url:
        page.goto(sign_in_link(url, DASHBOARD_TOKEN, "/bugs/1"))
        fold = page.get_by_text("Figures and logs")
        fold.press("Enter")
        with context.transaction() as session:
            store_trial(session, session.get(Investigation, running.id), trials[1])
        expect(page.locator("#progress tbody tr")).to_have_count(2)
        expect(page.locator("#progress table")).to_be_visible()
        expect(fold).to_be_focused()
    expect(page.get_by_role("status")).to_contain_text("does not answer")


def test_another_site_cannot_press_a_button(page, context):
    add_bug(context)
    with serving(context) as url:
        page.goto(sign_in_link(url, DASHBOARD_TOKEN))
        key = page.locator("[name=form_key]").input_value()
        # Another port of this host: the browser sends the cookie, and even the key has leaked.
        form = f'<form method=post action="{url}/bugs/1/ignore"><button name=form_key value={key}>'
        other = "http://127.0.0.1:8/"
        page.route(other, lambda route: route.fulfill(content_type="text/html", body=form))
        page.goto(other)
        page.get_by_role("button").click()
        expect(page.get_by_role("alert")).to_contain_text("another site")
    assert rows(context, Bug)[0].state == "waiting"


def test_the_github_app_is_made_in_the_browser(page, tmp_path):
    with standin(tmp_path) as hub, Deployment(tmp_path, github_api_url=hub.api_url) as service:
        unset = dict.fromkeys(("github_token", "webhook_secret", "dashboard_token", "repositories"))
        connect = service.start("connect", REPOSITORY, "--url", service.url, **unset)
        page.goto(
            wait_for(lambda: re.search(r"http://\S+state=\S+\n", connect.output()))[0].strip()
        )
        page.get_by_role("button", name="organisation acme").click()
        page.get_by_role("button", name="Create GitHub App").click()
        expect(page.get_by_role("link", name="Install it")).to_be_visible()
        assert connect.wait(120) == 0
        assert "Created oomedic-acme" in connect.output()
        assert "OOMEDIC_GITHUB_APP_ID" in (service.folder / "home/oomedic.env").read_text()
