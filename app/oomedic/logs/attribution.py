"""Gives each OOM to the test that it failed, once the whole log has been read."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence

from oomedic.logs.finding import Finding
from oomedic.logs.hit import Hit
from oomedic.logs.pytest_lines import split_stage, title_of
from oomedic.logs.session import NEAR, Case, Session
from oomedic.logs.unittest_attribution import name_script, place_live_hits

MAX_FINDINGS = 1000
_SEVERAL = "tests of several files or classes lost a process, and any may have started it"
_INTERLEAVED = "parallel stages wrote to this log at once; read the stage's own log or JUnit report"


def attribute(sessions: Sequence[Session]) -> tuple[list[Finding], list[str]]:
    """The findings, and the ids of all tests that failed."""
    failed: list[Case] = []
    stray: list[Hit] = []
    previous: list[Case] = []
    wrappers: set[int] = set()
    for session in sessions:
        if session.interleaved:
            stray += _keep_what_one_line_tells(session)
            failed += [case for case in session.cases.values() if _failed(case)]
            previous = []
            continue
        if session.passed or (session.parent and session.parent.failed is False):
            continue
        if session.progress.is_unittest:
            place_live_hits(session)
            name_script(session)
        _name_listed(session)
        unnamed = _name_tracebacks(session)
        _place_by_letters(session)
        cases = [case for case in session.cases.values() if _failed(case)]
        _inherit_from_dead_servers(session, cases)
        # A server's log is often printed after pytest's last line.
        previous = [] if session.is_own_run else previous
        rest = adopt(_adopt_by_file(session, cases), cases or previous, late=not cases)
        kinds = {hit.kind for case in cases for hit in case.hits}
        stray += [hit for hit in rest if hit.raised or hit.kind not in kinds] + unnamed
        if kinds and session.parent:
            wrappers.add(id(session.parent.test or session.parent))
        failed += cases
        previous = cases or previous
    found: dict[tuple[str | None, str | None], Finding] = {}
    for case in failed:
        if case.hits and id(case) not in wrappers:
            finding = finding_of(case.name, case.hits, case.after.splitlines(), case.after_files)
            found.setdefault((finding.stage, finding.test), finding)
    owned = [hit for case in failed for hit in case.hits]
    findings = sorted(found.values(), key=lambda finding: finding.line)
    findings += [hit.finding() for hit in _distinct(stray, owned)]
    names = dict.fromkeys(split_stage(case.name)[1] for case in failed if case.failed)
    return findings[:MAX_FINDINGS], list(names)


def finding_of(
    test: str, hits: Sequence[Hit], after: Iterable[str], files: Iterable[str] = ()
) -> Finding:
    best = max(hits, key=lambda hit: (not hit.vague, hit.raised, len(hit.figures) > 1))
    stage, name = split_stage(test)
    earlier = dict.fromkeys(split_stage(other)[1] for other in after)
    return best.finding(
        test=name,
        stage=stage,
        after=tuple(earlier),
        after_files=tuple(split_stage(file)[1] for file in files),
    )


def _failed(case: Case) -> bool:
    """A test with an OOM and no status took the run down with it."""
    return bool(case.hits) if case.failed is None else case.failed


def _keep_what_one_line_tells(session: Session) -> list[Hit]:
    """Leaves a test only the hits that stand beside its id, and returns all others."""
    others = [*session.stray]
    for case in (*session.cases.values(), *session.tracebacks, *session.listed):
        others += [hit for hit in case.hits if not hit.beside_id]
        case.hits = [hit for hit in case.hits if hit.beside_id]
        case.after, case.after_files = "", ()
    for hit in others:
        hit.doubt = _INTERLEAVED
    return others


def _name_tracebacks(session: Session) -> list[Hit]:
    """Moves what each traceback shows to its test. Returns the hits that are left without one."""
    by_title: dict[str, deque[Case]] = defaultdict(deque)
    for case in session.cases.values():
        if case.failed:
            by_title[title_of(case.name)].append(case)
    unnamed: list[Hit] = []
    for traceback in session.tracebacks:
        owner = _owner(by_title[traceback.name], traceback)
        if not owner and traceback.path:
            names, bracket, parameters = traceback.name.partition("[")
            test = f"{traceback.path}::{names.replace('.', '::')}{bracket}{parameters}"
            owner = session.cases.setdefault(test, Case(test, traceback.line))
        if not owner:
            unnamed += traceback.hits
            continue
        _explain(owner, traceback)
    return unnamed


def _name_listed(session: Session) -> None:
    """Only their order names the failures of `--tb=line`, so the counts must agree."""
    failed = [case for case in session.cases.values() if case.failed and not case.errored]
    if len(failed) == len(session.listed):
        for owner, listed in zip(failed, session.listed, strict=True):
            _explain(owner, listed)
    else:
        session.stray += [hit for listed in session.listed for hit in listed.hits]
    session.listed = []


def _explain(owner: Case, traceback: Case) -> None:
    traceback.test = owner
    for hit in traceback.hits:
        owner.take(hit)
    owner.failed = owner.explained = True
    owner.lost_server |= traceback.lost_server
    owner.lost_process |= traceback.lost_process


def _owner(namesakes: deque[Case], traceback: Case) -> Case | None:
    """Tests of one name in several files have their tracebacks in the order of their failures."""
    if not namesakes:
        return None
    path = f"/{traceback.path}::"
    owner = max(
        namesakes, key=lambda case: (path in f"/{case.name}", case.errored == traceback.errored)
    )
    namesakes.remove(owner)
    namesakes.append(owner)
    return owner


def _place_by_letters(session: Session) -> None:
    """Under `-s` without `-v`, the nth `F` is the nth failure, if no output hid a letter."""
    reports = {
        letter: [each.test for each in session.tracebacks if each.errored == (letter == "E")]
        for letter in "EF"
    }
    counts = {".": session.passes} | {letter: len(tests) for letter, tests in reports.items()}
    if any(session.progress.endings[letter] != count for letter, count in counts.items()):
        return
    for hit in [*session.stray]:
        step = hit.step
        if step and step.ending in reports and (owner := reports[step.ending][step.ordinal]):
            owner.take(hit)
            session.stray.remove(hit)


def _inherit_from_dead_servers(session: Session, failed: Sequence[Case]) -> None:
    """A shared server may die as one test passes, and refuse the next one's connection."""
    for case in failed:
        before = session.cases.get(case.after.rpartition("\n")[2])
        if case.lost_server and not case.hits and before and before.failed is False:
            case.hits = before.hits


def _adopt_by_file(session: Session, failed: Sequence[Case]) -> list[Hit]:
    """Under `-s` without `-v`, only the file that was running is known. Returns other hits."""
    if not (session.files and failed):
        return session.stray
    by_file: dict[str | None, list[Case]] = defaultdict(list)
    for case in failed:
        by_file[case.name.partition("::")[0]].append(case)
    if by_file.keys().isdisjoint(session.files):
        return session.stray
    rest = [hit for hit in session.stray if hit.file not in session.files]
    # Backwards, so that a file's own OOM comes before that of a server which died earlier.
    later: list[Case] = []
    for file in dict.fromkeys(reversed(session.files)):
        hits, own = [hit for hit in session.stray if hit.file == file], by_file[file]
        left = adopt(hits, own, late=len(failed) > 1)
        left = adopt(left, [case for case in later if case.lost_server], late=True)
        # A file whose tests all passed provoked its OOMs, unless the run ended in it.
        rest += left if own or session.passed is None else []
        later = own
    return rest


def adopt(hits: Sequence[Hit], failed: Sequence[Case], *, late: bool) -> list[Hit]:
    """Gives stray hits to tests that failed as if another process had died. Returns the rest."""
    owned = [hit for case in failed for hit in case.hits if hit.figures]
    new = [hit for hit in hits if not any(hit.figures and hit.agrees(old) for old in owned)]
    doubtful, new = [hit for hit in new if hit.doubt], [hit for hit in new if not hit.doubt]
    victims = [case for case in failed if not case.hits and (case.lost_server or case.lost_process)]
    if not victims and not late and len(failed) == 1:
        sole = failed[0]
        victims = [sole] if not sole.explained or any(hit.raised for hit in new) else []
    if not victims:
        return new + doubtful
    places = {(hit.figures.get("rank"), hit.figures.get("device"), hit.kind) for hit in new}
    one_each = len(new) == len(victims) and len(places) == 1
    if not one_each and len({case.name.rpartition("::")[0] for case in victims}) > 1:
        for hit in new:
            hit.doubt = _SEVERAL
        return new + doubtful
    for index, hit in enumerate(new):
        next_to_fail = next((case for case in victims if case.line >= hit.line), victims[0])
        # Of several, the latest is the likeliest to have been fatal.
        (victims[index] if one_each else next_to_fail).hits.insert(0, hit)
    return doubtful


def _distinct(stray: Sequence[Hit], owned: Sequence[Hit]) -> Iterator[Hit]:
    seen = {_identity(hit) for hit in owned}
    exact = {hit.line // NEAR for hit in (*stray, *owned) if not hit.vague}
    for hit in sorted(stray, key=lambda hit: hit.line):
        outranked = hit.vague and not exact.isdisjoint(hit.line // NEAR + n for n in (-1, 0, 1))
        if not outranked and _identity(hit) not in seen:
            seen.add(_identity(hit))
            yield hit


def _identity(hit: Hit) -> tuple[object, ...]:
    return (hit.kind, *sorted(hit.figures.items())) if hit.figures else (hit.kind, hit.rule)
