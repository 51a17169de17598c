"""Results with known figures, and GitHub's own Markdown parser to read their reports with."""

from html.parser import HTMLParser

import cmarkgfm
from cmarkgfm.cmark import Options

from oomedic.knobs.knob import Change, Knob
from oomedic.memory.engine import EngineReport
from oomedic.memory.record import Device, Frame, MemoryRecord, Sample, Site
from oomedic.records.remedy import Diff, Remedy
from oomedic.records.result import Check, Culprit, Fix, Result, Shift
from oomedic.records.trial import Trial
from oomedic.sizes import GIB
from oomedic.waivers.waiver import Lifted, Waiver

TIP, GREEN = "a" * 40, "b" * 40
TEST = "test_chat.py::TestChat::test_long[fp8]"
FRACTION = "free_gpu_memory_fraction"


def stack(path, line, function):
    places = (
        ("engine/gpu.py", 9, "tensor"),
        (path, line, function),
        ("test_chat.py", 5, "test_long"),
    )
    return tuple(Frame(path=p, line=n, function=f, in_repository=True) for p, n, f in places)


CACHE = stack("engine/attention.py", 41, "remember")


def trial(number, purpose, outcome, *, pool, cache, fraction=None, commit=TIP):
    """30 GiB of weights, a pool and a cache, on an 80 GiB device."""
    sizes = {
        stack("engine/load.py", 3, "load"): 30,
        stack("engine/kv.py", 8, "pool"): pool,
        CACHE: cache,
    }
    peak = sum(sizes.values()) * GIB
    uses = enumerate((0, 30 * GIB, (30 + pool) * GIB, peak))
    record = MemoryRecord(
        meter="gpu",
        capacity_bytes=80 * GIB,
        peak_bytes=peak,
        engine=EngineReport(weights_bytes=30 * GIB, profiled_bytes=30 * GIB, pool_bytes=pool * GIB),
        timeline=tuple(Sample(seconds=at * number, used_bytes=used) for at, used in uses),
        sites=tuple(Site(stack=frames, peak_bytes=size * GIB) for frames, size in sizes.items()),
        requested_bytes=2 * GIB if outcome == "oom" else None,
    )
    return Trial(
        number=number,
        purpose=purpose,
        outcome=outcome,
        reason="CUDA out of memory." if outcome == "oom" else "",
        safe=outcome == "passed",
        seconds=90,
        commit=commit,
        tests=(TEST,),
        settings={FRACTION: fraction} if fraction else {},
        memory=record,
    )


def tuning(**changes):
    waiver = Waiver(test=TEST, path="waives.txt", line=3, text="", marker="SKIP", platform="H100")
    result = Result(
        verdict="tuning",
        pull_request="ready",
        reason="The pool leaves too little.",
        test=TEST,
        commit=TIP,
        platform="H100",
        meter="gpu",
        devices=(Device(name="NVIDIA H100", capacity_bytes=80 * GIB),),
        trials=(
            trial(1, "reproduce", "oom", pool=45, cache=4),
            trial(2, "search", "passed", pool=36, cache=10, fraction=0.7),
            trial(3, "last_green", "passed", pool=36, cache=10, fraction=0.7, commit=GREEN),
            trial(4, "confirm", "passed", pool=36, cache=11, fraction=0.7),
        ),
        failing_trial=1,
        patched_trial=2,
        green_trial=3,
        checks=(
            Check(name="leak", state="excluded", detail="Nothing rises.", trials=(2,)),
            Check(name="regression", state="excluded", detail="The same demand.", trials=(2, 3)),
        ),
        knobs=(Knob(name=FRACTION, role="fraction", value=0.9),),
        changes=(Change(name=FRACTION, old=0.9, new=0.7, path="test_chat.py", line=4),),
        waivers=Lifted(removed=(waiver,)),
        patch="--- a/test_chat.py\n+++ b/test_chat.py\n@@ -4 +4 @@\n-f = 0.9\n+f = 0.7\n",
        required_headroom_bytes=2 * GIB,
        command="oomedic repair test_chat.py::TestChat::test_long",
    )
    return result.model_copy(update=changes)


def leak(**changes):
    return tuning(
        verdict="leak",
        pull_request="draft",
        shifts=(Shift(stack=CACHE, before_bytes=5 * GIB, after_bytes=10 * GIB),),
        culprit=Culprit(stack=tuple(map(str, CACHE))),
    ).model_copy(update=changes)


def fixed(**changes):
    """The leak, with a revert that passes at the test's own settings."""
    diff = Diff(origin="revert", patch="--- a/a.py\n+++ b/a.py\n@@ -1 +1 @@\n-keep(x)\n+drop(x)\n")
    fix = Fix(
        kind="revert",
        patch=diff.patch,
        trials=(5,),
        summary="revert cccccccccc",
        may_undo="It takes back what that commit did.",
        remedy=Remedy(diff=diff),
        waivers=tuning().waivers,
    )
    trials = (*tuning().trials, trial(5, "fix", "passed", pool=45, cache=1))
    return leak(fix=fix, trials=trials).model_copy(update=changes)


class Page(HTMLParser):
    """What a browser would make of some HTML."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.links, self.rows, self.open = [], set(), [], [], []
        # `prose` is where GitHub looks for mentions, references and emoji.
        self.text = self.prose = ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes |= dict(attrs).keys()
        self.links += [value for name, value in attrs if name in ("href", "src")]
        self.open += [tag] * (tag != "meta")
        if tag == "tr":
            self.rows.append([])
        elif tag in ("td", "th"):
            self.rows[-1].append("")

    def handle_endtag(self, tag):
        assert self.open.pop() == tag

    def handle_comment(self, data):
        self.tags.append("!--")

    def handle_data(self, data):
        self.text += data
        self.prose += " " if "code" in self.open else data
        if {"td", "th"} & set(self.open):
            self.rows[-1][-1] += data

    def row(self, name):
        return next(row[1:] for row in self.rows if row[0] == name)


def on_github(markdown):
    options = Options.CMARK_OPT_UNSAFE | Options.CMARK_OPT_FOOTNOTES
    page = Page(cmarkgfm.github_flavored_markdown_to_html(markdown, options))
    assert page.open == []
    return page
