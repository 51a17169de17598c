"""Records the workloads again, for the quick tests in tests/core/memory/test_recordings.py.

python tests/models/record_workloads.py PYTHON_WITH_TORCH [NAME...]
"""

import gzip
import json
import sys
import tempfile
from pathlib import Path
from unittest import mock

sys.path.insert(0, str(Path(__file__).parents[1]))

from oomedic_worker.investigation.meters import host
from support.workloads import NAMES, RECORDINGS, run_workload

for name in sys.argv[2:] or NAMES:
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.object(host, "replay", wraps=host.replay) as replay,
    ):
        run_workload(Path(folder), sys.argv[1], name)
    events, stacks, _ = replay.call_args.args
    start, end = replay.call_args.kwargs["active"]
    numbers = {}
    recording = {
        "events": [
            [numbers.setdefault(event.stack, len(numbers)), event.change, event.activity]
            for event in events
            if start <= event.seconds <= end
        ],
        "stacks": [[frame.model_dump() for frame in stacks[number]] for number in numbers],
    }
    content = gzip.compress(json.dumps(recording).encode(), mtime=0)
    (RECORDINGS / f"{name}.json.gz").write_bytes(content)
