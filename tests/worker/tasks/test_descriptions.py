"""A person's words in a title or a description outlast every later result."""

import re

import pytest

from oomedic_service.bugs import actions
from support.publishing import conflict

LEAK = {"verdict": "leak", "pull_request": "draft"}
NO_PATCH = {"verdict": "residue", "pull_request": None, "patch": None, "remedy": None}


def retry(watch, number, **result):
    watch.say(number, "/oomedic retry")
    watch.finish(**result)


def test_words_above_and_below_the_report_stay_and_so_does_a_persons_title(watch):
    pull = watch.repair()
    above, below = "## Read this first\r\n\r\nAsk Kim.\r\n\r\n", "\r\n\r\n" + "Long note. " * 4000
    pull.title, pull.body = "My title", above + pull.body.replace("\n", "\r\n") + below
    retry(watch, pull.number, **LEAK)

    assert pull.body.startswith(f"{above}## Leak") and pull.body.endswith(below)
    assert "## Tuning" not in pull.body and (pull.title, pull.draft) == ("My title", True)


@pytest.mark.parametrize(
    "change",
    [
        lambda body: "All in my own words.",
        lambda body: body.replace("### Where", "I doubt these.\n\n### Where"),
        lambda body: "Note " * 11_000 + "\n" + body,
        # As the first release wrote it. Nothing tells whether a person has written within that.
        lambda body: (
            "Mine.\n\n" + re.sub(r"oomedic:title-.*", "oomedic:end-of-report -->", body, flags=re.S)
        ),
    ],
    ids=["rewritten", "written within", "no room", "first release"],
)
def test_without_its_own_part_the_bot_comments(watch, change):
    pull = watch.repair()
    pull.body = body = change(pull.body)
    retry(watch, pull.number, **LEAK)
    watch.again("publish")

    assert pull.body == body and pull.draft and "Mitigation only" in pull.title
    assert [reply[:7] for reply in watch.replies(pull.number)[1:]] == ["## Leak"]
    conflict(watch.repo)
    watch.settle()
    assert pull.merge_sha, "the patch is still kept mergeable"


def test_without_drafts_a_persons_title_gains_the_warning_and_loses_it(watch):
    watch.repo.drafts = False
    pull = watch.repair()
    pull.title = "My title"
    retry(watch, pull.number, **LEAK)
    assert pull.title == "Do not merge yet: My title"
    retry(watch, pull.number)
    assert pull.title == "My title"


def test_an_issues_description_is_never_changed(watch):
    issue = watch.repair(**NO_PATCH)
    issue.body = "All in my own words."
    watch.act(actions.retry)
    watch.finish(**NO_PATCH)
    assert (watch.repo.threads, issue.body) == ([issue], "All in my own words.")
    assert issue.comments[0].body.startswith("## Residue")
