import gzip
import json
import os
import pickle
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from oomedic.errors import InputError
from oomedic.memory import snapshot_file
from oomedic.memory.record import Frame, MemoryRecord, Site
from oomedic.memory.snapshot import read_snapshot
from oomedic.memory.snapshot_export import snapshot_of
from oomedic.memory.snapshot_sites import compare_sites, sites_of


def frames(*places):
    native = {"filename": "CUDACachingAllocator.cpp", "line": 0, "name": "malloc"}
    split = (place.split(":") for place in places)
    return [native, *({"filename": p, "line": int(n), "name": name} for p, n, name in split)]


def block(address, size, stack=(), state="active_allocated", asked=None):
    sizes = {"size": size, "requested_size": asked or size}
    return {"address": address, "state": state, "frames": list(stack), **sizes}


def segment(*blocks, device=0):
    total = sum(each["size"] for each in blocks)
    return {
        "device": device,
        "total_size": total,
        "segment_pool_id": (0, 0),
        "blocks": list(blocks),
    }


def event(action, address, size, stack=()):
    return {"action": action, "addr": address, "size": size, "frames": list(stack)}


def example(scratch=4000, line=7):
    """Weights from before the recording, and a scratch buffer that is gone by the end."""
    attend = frames(
        "/home/jo/v/site-packages/torch/functional.py:3:einsum", f"/home/jo/m.py:{line}:attend"
    )
    keep = frames("/home/jo/m.py:20:keep")
    return {
        "segments": [
            segment(
                block(0, 1024, asked=1000),
                block(1024, 512, keep),
                block(1536, 512, state="inactive"),
            ),
            segment(block(8192, 8192, state="inactive")),
        ],
        "device_traces": [
            [
                event("alloc", 8192, scratch, attend),
                event("free_requested", 8192, scratch, keep),
                event("free_completed", 8192, scratch, keep),
                event("alloc", 1024, 512, keep),
                {"action": "oom", "size": 9999, "device_free": 1, "a_newer_key": []},
            ],
            [],
        ],
    }


def write(folder, content, name="snapshot"):
    (folder / name).write_bytes(content if isinstance(content, bytes) else pickle.dumps(content))
    return folder / name


def held(devices):
    return [(str(s.stack[0]) if s.stack else None, s.size) for s in sites_of(devices)]


FORMS = {
    **{f"pickle {n}": lambda s, n=n: pickle.dumps(s, n) for n in range(6)},
    "gzipped pickle": lambda s: gzip.compress(pickle.dumps(s)),
    "json": lambda s: json.dumps(s).encode(),
    "gzipped json": lambda s: gzip.compress(json.dumps(s).encode()),
    "json from Windows": lambda s: json.dumps(s, indent=1).replace("\n", "\r\n").encode("utf-16"),
    "json with a BOM": lambda s: json.dumps(s).encode("utf-8-sig"),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_peak_is_found_behind_the_final_state(tmp_path, form):
    [device] = read_snapshot(write(tmp_path, FORMS[form](example())))
    assert (device.reserved_bytes, device.allocated_bytes) == (10240, 1536)
    assert (device.peak_bytes, device.stranded_bytes, device.requested_bytes) == (5000, 512, 9999)
    assert held([device]) == [("/home/jo/m.py:7", 4000), (None, 1000)]


def test_an_old_snapshot_has_sites_and_no_peak(tmp_path):
    old = {"size": 512, "state": "active_allocated", "history": [{"frames": frames("a.py:1:f")}]}
    [device] = read_snapshot(write(tmp_path, [{"total_size": 1024, "blocks": [old, old]}]))
    assert device.peak_bytes is None
    assert held([device]) == [("a.py:1", 1024)]


def test_the_backward_pass_is_named_by_its_step(tmp_path):
    names = ("at::_ops::mul_Tensor::call()", "torch::autograd::generated::DivBackward0::apply()")
    stack = [{"filename": "??", "line": 0, "name": name} for name in names]
    [site] = sites_of(read_snapshot(write(tmp_path, [segment(block(0, 512, stack))])))
    assert site.stack[0].function == "DivBackward0"


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.tuples(st.integers(0, 5), st.integers(1, 99)), min_size=1), st.data())
def test_any_tail_of_a_trace_gives_that_tails_peak(tmp_path_factory, steps, data):
    live, trace, totals = {}, [], [0]
    for address, size in steps:
        if address in live:
            trace.append(event("free_requested", address, live.pop(address)))
        else:
            live[address] = size
            trace.append(event("alloc", address, size, frames(f"a.py:{size}:f")))
        totals.append(sum(live.values()))
    lost = data.draw(st.integers(0, len(trace) - 1))
    blocks = [block(address, size, frames(f"a.py:{size}:f")) for address, size in live.items()]
    snapshot = {"segments": [segment(*blocks)], "device_traces": [trace[lost:]]}
    [device] = read_snapshot(write(tmp_path_factory.getbasetemp(), snapshot, "tail"))
    assert device.peak_bytes == max(totals[lost:]) == sum(device.stacks.values())


def test_a_line_that_only_moved_is_no_change(tmp_path):
    def sites(**changes):
        return sites_of(read_snapshot(write(tmp_path, example(**changes))))

    assert compare_sites(sites(), sites(line=9)) == []
    [grown] = compare_sites(sites(), sites(line=9, scratch=6000))
    assert (grown.stack[0].line, grown.before_bytes, grown.after_bytes) == (9, 4000, 6000)


@pytest.mark.parametrize("protocol", range(6))
def test_pickled_code_never_runs(tmp_path, protocol):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    for content in (Trap(), {"segments": [Trap()]}):
        with pytest.raises(InputError, match="holds code"):
            read_snapshot(write(tmp_path, pickle.dumps(content, protocol)))
    assert not (tmp_path / "ran").exists()


SHARED_BLOCKS = [{"total_size": 1, "blocks": [{"size": 0}] * 200}] * 200


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "it is empty"),
        (b"CUDA out of memory", "neither a pickle nor valid JSON"),
        (b"PK\x03\x04", "torch.save"),
        (b'{"traceEvents": []}', "no 'segments'"),
        (b'{"segments": [{"total_size": "big", "blocks": []}]}', "'total_size' is missing, or"),
        (b'{"segments": [7]}', "'segments' is not a list of dictionaries"),
        (b"[" + b"[]," * 20_000 + b"[]]", "lists and dictionaries"),
        (b"\x80\x04" + b"]" * 20_000, "lists and dictionaries"),
        (pickle.dumps(example())[:-40], "damaged or cut short"),
        (gzip.compress(b"{}")[:-6], "gzip data is damaged"),
        (gzip.compress(b" " * 2**21), "larger than 1.00 MiB"),
        (pickle.dumps(SHARED_BLOCKS), "blocks and events"),
        # A memo index that makes the C unpickler ask for 64 GiB, and a tuple as a key.
        (b"\x80\x04}r\xff\xff\xff\xff.", "no 'segments'"),
        (b"\x80\x04})\x85\x85Ns.", "damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_gets_its_cause_named(tmp_path, monkeypatch, content, cause):
    monkeypatch.setattr(snapshot_file, "MAX_BYTES", 2**20)
    monkeypatch.setattr(snapshot_file, "MAX_CONTAINERS", 10_000)
    monkeypatch.setattr("oomedic.memory.snapshot.MAX_ENTRIES", 10_000)
    with pytest.raises(InputError, match=cause):
        read_snapshot(write(tmp_path, content))


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    st.sampled_from(["pickle 0", "pickle 4", "json"]), st.integers(0, 10**6), st.binary(max_size=2)
)
def test_a_damaged_file_is_read_or_refused(tmp_path_factory, form, place, noise):
    content = FORMS[form](example())
    place %= len(content)
    path = write(tmp_path_factory.getbasetemp(), content[:place] + noise + content[place + 1 :])
    try:
        assert all(site.size > 0 for site in sites_of(read_snapshot(path)))
    except InputError as error:
        assert str(path) in str(error)


def test_a_record_comes_back_from_its_snapshot(tmp_path):
    def site(line, peak, kept):
        return Site(stack=(Frame(path="a.py", line=line),), peak_bytes=peak, kept_bytes=kept)

    sites = (site(1, 500, (100, 300, 200, 400)), site(2, 300, (0, 0, 0, 0)))
    record = MemoryRecord(
        meter="host",
        capacity_bytes=2000,
        peak_bytes=1000,
        others_bytes=50,
        steps=(1, 2, 3, 4),
        sites=sites,
    )
    [device] = read_snapshot(write(tmp_path, snapshot_of(record)))
    assert device.peak_bytes == 950
    assert held([device]) == [("a.py:1", 500), ("a.py:2", 300), ("(not attributed):0", 150)]


def profile(*arguments):
    command = [sys.executable, "-m", "oomedic_cli", "profile", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_profile_compares_two_snapshots(tmp_path):
    paths = write(tmp_path, example(6000), "new"), "--against", write(tmp_path, example(), "old")
    answer = json.loads(profile(*paths, "--json").stdout)
    assert (answer["peak_bytes"], answer["against"]["peak_bytes"]) == (7000, 5000)
    assert (answer["sites"][0]["stack"], answer["sites"][0]["bytes"]) == (["~/m.py:7 attend"], 6000)
    assert [change["change_bytes"] for change in answer["changes"]] == [2000]
    assert "+1.95 KiB  ~/m.py:7 attend" in profile(*paths).stdout


def test_profile_sums_devices_or_picks_one(tmp_path):
    path = write(tmp_path, [segment(block(0, 512)), segment(block(0, 2048), device=3)])
    assert json.loads(profile(path, "--json").stdout)["allocated_bytes"] == 2560
    assert json.loads(profile(path, "--json", "--device", 3).stdout)["allocated_bytes"] == 2048
    refused = profile(path, "--device", 1)
    assert (refused.returncode, refused.stdout) == (2, "")
    assert "its devices are: 0, 3" in refused.stderr


def test_nesting_beyond_any_pythons_parser_is_named(tmp_path):
    with pytest.raises(InputError, match="nested too deeply"):
        read_snapshot(write(tmp_path, b"[" * 10**6))


def test_an_object_file_is_no_python_frame_and_the_peak_is_never_below_the_end(tmp_path):
    backward = [
        {"filename": "??", "line": 0, "name": "torch::autograd::generated::MmBackward0::apply()"},
        {"filename": "thread48.o", "line": 0, "name": "execute_native_thread_routine"},
    ]
    snapshot = {
        "segments": [segment(block(0, 2048, backward, asked=2000))],
        "device_traces": [[event("alloc", 0, 2000, backward)]],
    }
    (tmp_path / "snapshot.json").write_text(json.dumps(snapshot))
    (device,) = read_snapshot(tmp_path / "snapshot.json")
    assert [frame.function for (frame,) in device.stacks] == ["MmBackward0"]
    assert device.peak_bytes == device.allocated_bytes == 2048
