"""Whole programs that could crash, hang or exhaust memory, each run in a process of its own.

The timeout only ends a hang. What bounds their cost is counted in api/test_limits.py.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest

CASES = sorted((Path(__file__).parent / "cases").glob("*.py"))
ADDRESS_SPACE_KIB = 8 * 2**20
# macOS has no limit on address space, and a sanitizer reserves terabytes and has its own limit.
IS_UNLIMITED = sys.platform == "darwin" or "san.so" in os.environ.get("LD_PRELOAD", "")
LIMITS = "ulimit -c 0" if IS_UNLIMITED else f"ulimit -c 0 -v {ADDRESS_SPACE_KIB}"


@pytest.mark.parametrize("case", CASES, ids=lambda path: path.stem)
def test_case(case):
    command = ["bash", "-c", f'{LIMITS} && exec "$@"', "-", sys.executable, "-m", "spile", "run"]
    child = subprocess.run([*command, case], capture_output=True, text=True, timeout=120)
    assert child.returncode == 0, child.stdout + child.stderr
