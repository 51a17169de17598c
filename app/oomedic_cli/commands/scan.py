"""`oomedic scan`: the OOMs in a log."""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from oomedic.errors import InputError
from oomedic.logs import read_log
from oomedic.logs.finding import Finding, LogReading
from oomedic.redaction import redact
from oomedic.sizes import format_size
from oomedic_cli.output import JsonFlag, out, print_json

_KINDS = {
    "device": "Out of device memory",
    "host": "Out of host memory",
    "starved": "KV cache too small",
}
_FIGURES = {
    "requested_bytes": "requested",
    "free_bytes": "free",
    "capacity_bytes": "capacity",
    "stranded_bytes": "reserved but unused",
    "others_bytes": "held by other processes",
}


def command(
    log: Annotated[
        str,
        typer.Argument(
            metavar="LOG", help="A text log or JUnit report, maybe gzipped. - is standard input."
        ),
    ],
    repo: Annotated[
        Path | None,
        typer.Option("--repo", metavar="DIR", help="Add this repository's own log rules."),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Find the out-of-memory failures in a CI log."""
    if repo:
        from oomedic.config import load_config
        from oomedic.tree import Tree

        reading = read_log(_chunks(log), load_config(Tree(repo)).log_rules)
    else:
        reading = read_log(_chunks(log))
    reading = reading.model_copy(update={"findings": tuple(map(_masked, reading.findings))})
    if as_json:
        print_json(reading.model_dump(mode="json"))
    else:
        _print(reading)


def _masked(finding: Finding) -> Finding:
    """What `scan` prints is pasted into issues and sent to the service."""
    shown = {"message": redact(finding.message), "excerpt": redact(finding.excerpt)}
    return finding.model_copy(update=shown)


def _chunks(log: str) -> Iterator[bytes]:
    try:
        with (
            contextlib.nullcontext(sys.stdin.buffer) if log == "-" else Path(log).open("rb") as file
        ):
            while chunk := file.read(2**20):
                yield chunk
    except OSError as error:
        raise InputError(f"cannot read {log}: {error.strerror}") from None


def _print(reading: LogReading) -> None:
    for finding in reading.findings:
        _print_finding(finding)
    count = len(reading.findings)
    total = f"{count or 'No'} finding{'' if count == 1 else 's'}"
    out.print(f"{total} in {reading.lines:,} line{'' if reading.lines == 1 else 's'}.")
    if others := set(reading.failed_tests) - {finding.test for finding in reading.findings}:
        out.print(f"Failed tests that show no OOM: {len(others)}.")


def _print_finding(finding: Finding) -> None:
    where = [f"line {finding.line}"]
    where += [
        f"{name} {n}" for name in ("rank", "device") if (n := getattr(finding, name)) is not None
    ]
    out.print(f"{_KINDS[finding.kind]} ({', '.join(where)})", style="bold")
    sizes = [
        f"{format_size(size)} {words}"
        for name, words in _FIGURES.items()
        if (size := getattr(finding, name)) is not None
    ]
    earlier = f" and {len(finding.after) - 1} more before it" if finding.after[1:] else ""
    files = (
        f"any earlier tests of {', '.join(finding.after_files[-3:])}" if finding.after_files else ""
    )
    rows = {
        "test": finding.test or f"unknown: {finding.doubt or 'the log names none'}",
        "after": finding.after[-1] + earlier if finding.after else files,
        "memory": ", ".join(sizes),
        "message": finding.message if len(finding.message) < 200 else f"{finding.message[:197]}...",
    }
    for label, text in rows.items():
        if text:
            out.print(f"  {label:8} {text}")
    out.print()
