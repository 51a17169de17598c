"""`oomedic waivers` beside parsing a repository's tests once, in CPU time.

Usage: python bench/waivers.py CHECKOUT [TESTS_FOLDER]

vLLM's source release makes a good checkout: pip download --no-deps --no-binary :all: vllm
"""

import json
import resource
import subprocess
import sys
from pathlib import Path

MAX_RATIO = 2
PARSE = """
import ast, pathlib, sys
for path in pathlib.Path(sys.argv[1]).rglob("*.py"):
    ast.parse(path.read_bytes())
"""


def measure(*command: str | Path) -> tuple[float, bytes]:
    """Returns the CPU seconds of a command and its children, and its output."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, output


def main(checkout: str, tests: str = "tests") -> bool:
    parsing, _ = measure(sys.executable, "-W", "ignore", "-c", PARSE, Path(checkout, tests))
    listing, output = measure(
        sys.executable, "-m", "oomedic_cli", "waivers", "--json", "--repo", checkout
    )
    count = len(json.loads(output)["waivers"])
    print(f"parsing {tests}/: {parsing:.1f} s; listing {count} waivers: {listing:.1f} s")
    print(f"ratio {listing / parsing:.2f}, limit {MAX_RATIO}")
    return listing <= MAX_RATIO * parsing


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    sys.exit(not main(*sys.argv[1:]))
