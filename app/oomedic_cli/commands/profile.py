"""`oomedic profile`: what a PyTorch memory snapshot holds, and how two differ."""

from functools import cache
from pathlib import Path
from typing import Annotated, Any

import typer

from oomedic.errors import InputError
from oomedic.memory.record import Frame
from oomedic.memory.snapshot import DeviceSnapshot, Stack, read_snapshot
from oomedic.memory.snapshot_sites import compare_sites, sites_of
from oomedic.redaction import one_line
from oomedic.sizes import format_size
from oomedic_cli.output import JsonFlag, out, print_json

_STACKS_OF_A_SITE = 5


def command(
    snapshot: Annotated[
        Path, typer.Argument(metavar="SNAPSHOT", help="A snapshot: pickle or JSON, gzipped or not.")
    ],
    against: Annotated[
        Path | None, typer.Option(metavar="OTHER", help="An earlier snapshot to compare with.")
    ] = None,
    device: Annotated[int | None, typer.Option(min=0, help="Only this device.")] = None,
    top: Annotated[int, typer.Option(min=1, help="How many sites to print as text.")] = 10,
    as_json: JsonFlag = False,
) -> None:
    """Show which lines held a PyTorch memory snapshot's memory at its peak."""
    devices = _read(snapshot, device)
    sites = sites_of(devices)
    answer = _totals(devices)
    answer["devices"] = [{"device": one.index, **_totals([one])} for one in devices]
    answer["sites"] = [
        {
            "stack": _frames(site.stack),
            "bytes": site.size,
            "stacks": [
                {"stack": _frames(stack), "bytes": size}
                for stack, size in site.stacks[:_STACKS_OF_A_SITE]
            ],
        }
        for site in sites
    ]
    if against:
        earlier = _read(against, device)
        answer["against"] = _totals(earlier)
        answer["changes"] = [
            {
                "stack": _frames(change.stack),
                "bytes": change.after_bytes,
                "against_bytes": change.before_bytes,
                "change_bytes": change.after_bytes - change.before_bytes,
            }
            for change in compare_sites(sites_of(earlier), sites)
        ]
    if as_json:
        print_json(answer)
    else:
        _print_totals(answer)
        _print_sites(answer, top)


def _read(path: Path, index: int | None) -> list[DeviceSnapshot]:
    devices = read_snapshot(path)
    chosen = [device for device in devices if index in (None, device.index)]
    if index is not None and not chosen:
        used = ", ".join(str(device.index) for device in devices) or "none"
        raise InputError(f"{path} has nothing on device {index}; its devices are: {used}")
    return chosen


def _totals(devices: list[DeviceSnapshot]) -> dict[str, Any]:
    peaks = [d.allocated_bytes if d.peak_bytes is None else d.peak_bytes for d in devices]
    traced = any(device.peak_bytes is not None for device in devices)
    return {
        "reserved_bytes": sum(device.reserved_bytes for device in devices),
        "allocated_bytes": sum(device.allocated_bytes for device in devices),
        "peak_bytes": sum(peaks) if traced else None,
        "stranded_bytes": sum(device.stranded_bytes for device in devices),
        "requested_bytes": max((d.requested_bytes or 0 for d in devices), default=0) or None,
        "attributed_bytes": sum(n for d in devices for stack, n in d.stacks.items() if stack),
    }


def _frames(stack: Stack) -> list[str]:
    return [_frame(frame) for frame in stack]


@cache
def _frame(frame: Frame) -> str:
    return one_line(f"{frame} {frame.function}")


def _print_totals(answer: dict[str, Any]) -> None:
    for name, key in (
        ("Peak allocated", "peak_bytes"),
        ("Allocated at the end", "allocated_bytes"),
        ("Reserved at the end", "reserved_bytes"),
        ("Stranded at the end", "stranded_bytes"),
        ("Refused request", "requested_bytes"),
    ):
        if (size := answer[key]) is not None:
            other = answer.get("against", {}).get(key)
            change = "" if other is None else f"  ({format_size(size - other, signed=True)})"
            out.print(f"{name:22}{format_size(size):>12}{change}")
    if len(answer["devices"]) > 1:
        out.print(f"These are sums over {len(answer['devices'])} devices; --device picks one.")
    if answer["peak_bytes"] is None:
        out.print("The peak is unknown, because the snapshot has no trace of allocations.")


def _print_sites(answer: dict[str, Any], top: int) -> None:
    def show(size: str, stack: list[str]) -> None:
        out.print(f"{size:>12}  {stack[0] if stack else '(no stack was recorded)'}")
        for frame in stack[1:3]:
            out.print(f"{'':16}from {frame}")

    if whole := sum(site["bytes"] for site in answer["sites"]):
        moment = "end" if answer["peak_bytes"] is None else "peak"
        share = answer["attributed_bytes"] / whole
        out.print(f"\nLargest at the {moment} ({share:.0%} of the bytes have a stack)")
    for site in answer["sites"][:top]:
        show(format_size(site["bytes"]), site["stack"])
    if "changes" in answer:
        out.print("\nLargest changes" if answer["changes"] else "\nNo site changed.")
        for change in sorted(answer["changes"], key=lambda c: -abs(c["change_bytes"]))[:top]:
            show(format_size(change["change_bytes"], signed=True), change["stack"])
