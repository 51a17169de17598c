"""Text from outside stays text, as GitHub's own parser reads it."""

import re
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from oomedic.knobs.knob import Change, Refusal
from oomedic.memory.record import Device
from oomedic.records.result import Check, Culprit, Shift
from oomedic.report import Links, code, escape, fence, link, render_html, render_markdown, summary
from oomedic.waivers.waiver import KeptWaiver, Lifted, Waiver
from support.reports import CACHE, TEST, Page, leak, on_github

PIECES = [
    *"`\\|*_~[]()<>!#$&@-+=.:,;\n\r\t a1",
    *("``", "```", "~~~", "    ", "\n\n", "---", "1. ", "> ", "[^1]", "[x]: /y", "[ ] ", "$$"),
    *("@octocat", "@acme/team", "#12", "GH-12", "acme/engine#12", "fixes ", "Closes: ", ":tada:"),
    *("https://evil.example/issues/1", "www.evil.example", "jo@evil.example", "![x](y)", "&#64;a"),
    *(
        "<!--",
        "-->",
        "</details>",
        "<img src=x onerror=y>",
        "<script>",
        "/oomedic retry",
        "\x1b[1m",
    ),
]
hostile = st.lists(st.sampled_from(PIECES), max_size=7).map("".join)
LIVE = re.compile(r"(?i)@\w|#\d|gh-\d|:[a-z]+:|\$")
ON_RAW_TEXT = re.compile(r"(?im)\b(fixes|closes):?\s+([\w/]*#\d|gh-\d|http)|<!--|^\s*/oomedic\s")


def letters(text):
    return re.sub(r"[\s`\u2060]|\x1b\[[0-?]*[ -/]*[@-~]|\x1b", "", text)


@settings(derandomize=True, deadline=None, max_examples=1000)
@given(hostile)
def test_escaped_text_is_shown_as_it_is_and_does_nothing(text):
    for markdown, tags in (
        (escape(text), "p code"),
        (code(text), "p code"),
        (fence(text), "pre code"),
    ):
        page = on_github(markdown)
        assert set(page.tags) <= set(tags.split())
        assert not LIVE.search(page.prose)
        assert not ON_RAW_TEXT.search(markdown)
        assert "REDACTED" in markdown or letters(page.text) == letters(text)


def test_ordinary_prose_is_left_alone():
    text = "It needs 2.50 GiB (3.1%) more; the pool's share is 0.9, not -1."
    assert escape(text) == text
    assert escape("Set max_batch_size, or `a b`.") == "Set `max_batch_size`, or `a b`."


@pytest.mark.parametrize("url", ["javascript:alert(1)", "data:text/html,x", "//evil.example", ""])
def test_only_web_addresses_are_linked(url):
    assert link("job", url) == "job"


def test_an_address_cannot_end_its_link():
    page = on_github(link("job", "https://jo:pw@ci.example/a) @octocat <b>"))
    assert page.links == ["https://ci.example/a%29%20@octocat%20%3Cb%3E"]


def report_with(text):
    frames = tuple(frame.model_copy(update={"path": text, "function": text}) for frame in CACHE)
    waiver = Waiver(
        test=text, path=text, line=1, text=text, marker=text, platform=text, bug_url=text
    )
    base = leak()
    trials = tuple(
        trial.model_copy(update={"reason": text, "settings": {text: 1}}) for trial in base.trials
    )
    return leak(
        test=f"{TEST}{text}",
        platform=text,
        reason=text,
        notes=(text,),
        engine=text,
        command=text,
        patch=text,
        trials=trials,
        devices=(Device(name=text, capacity_bytes=1),),
        checks=(Check(name="leak", state="found", detail=text),),
        shifts=(Shift(stack=frames, before_bytes=1, after_bytes=2),),
        culprit=Culprit(commit="c" * 40, commit_subject=text),
        changes=(Change(name=text, old=text, new=text, path=text, line=1, readers=(text,)),),
        refusals=(Refusal(name=text, path=text, line=1, reason=text),),
        waivers=Lifted(removed=(waiver,), kept=(KeptWaiver(waiver=waiver, why=text),)),
    )


def shape(page):
    return [tag for tag in page.tags if tag not in ("code", "a", "span")], [*map(len, page.rows)]


@cache
def read(text):
    links = Links(repository="https://hub.example/a/b", notes=(text,), unverified=(text,))
    markdown = render_markdown([report_with(text)] * 2, links)
    return markdown, on_github(markdown), Page(render_html(report_with(text), links))


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.tuples(hostile, hostile).map("z".join))
def test_no_field_of_a_result_can_change_a_report(text):
    markdown, github, html = read(text)
    _, harmless_github, harmless_html = read("z")
    assert (shape(github), shape(html)) == (shape(harmless_github), shape(harmless_html))
    assert html.attributes <= harmless_html.attributes
    assert all(url.startswith("https://hub.example/a/b/") for url in github.links + html.links)
    assert not LIVE.search(github.prose)
    assert not ON_RAW_TEXT.search(markdown)
    assert not re.search(r"(?i)[@#\n]|gh-\d|://", summary(report_with(text)))
