"""Plants bugs in a copy of the compiler, one at a time, and shows that the fuzzer catches each.

python tools/plant_bugs.py [--count PROGRAMS] [NAME ...]
"""

import argparse
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from spile import _native

ROOT = Path(__file__).resolve().parent.parent

# By name: a file under spile/_impl, text that is in it once, and what that text becomes. A bug
# that takes several edits has these three for each.
BUGS = {
    "zero_loses_its_sign": ("passes/algebra.py", "equals(graph, y, -0.0)", "is_zero(graph, y)"),
    "fused_subtraction_swapped": ("passes/contract.py", "(fms_p, fnma_p)", "(fnma_p, fms_p)"),
    "transposes_merged_backwards": (
        "passes/views.py",
        '[inner.params["permutation"][d] for d in permutation]',
        '[permutation[d] for d in inner.params["permutation"]]',
    ),
    "update_chosen_backwards": ("passes/in_place.py", "if case == 0 else", "if case == 1 else"),
    "live_array_overwritten": (
        "loops/memory.py",
        "if self.last_reader[tensor] is not step:",
        "if False:",
    ),
    "buffer_reused_too_early": (
        "loops/memory.py",
        "busy[0][0] < buffer.first",
        "busy[0][0] <= buffer.first",
    ),
    "shifted_read_fused": ("loops/scheduling/merge.py", " or made.index != load.index", ""),
    "dropped_update_written": ("loops/lowering/updates.py", 'eqn.params["mode"] == "clip"', "True"),
    "last_lane_out_of_bounds": (
        "loops/scheduling/interior.py",
        "slope * (block - 1)",
        "slope * (block - 2)",
    ),
    "unsigned_compared_as_signed": (
        "backends/cpu/instructions.py",
        "{'s' if x.dtype.kind == 'i' else 'u'}{relation}",
        "s{relation}",
    ),
}
# These are for the third of the programs that is built around a hazard.
HAZARDS = {
    "scatter_drops_any_clamp": (
        "backends/cpu/points.py",
        "if atom.payload in assignment.checked:",
        "if atom.payload:",
    ),
    "idle_batch_element_spoils_gradient": (
        "ops/control/stand_ins.py",
        "if get_aval(live).size == 0:",
        "if True:",
    ),
    "cumsum_drifts": (
        "backends/cpu/nests.py",
        "not (is_short and key in running)",
        "key not in running",
    ),
    "eager_dot_drifts": ("ops/dot.py", "_LONGEST_CHAIN = 512", "_LONGEST_CHAIN = 2**60"),
    "scatter_drifts": (
        "passes/accumulation.py",
        "if wide == dtype or",
        "if True or",
        "loops/lowering/crowding.py",
        "_CROWD = MOST_COLLISIONS",
        "_CROWD = 2**30",
    ),
    "dimension_taken_for_index": ("ir/sizes.py", 'f"%{name}"', "name"),
    "symbolic_batch_compared": (
        "loops/lowering/updates.py",
        "owners.append(None if windows == 1 else axes[0])",
        "owners.append(None if (count := windows) == 1 else axes[0])",
    ),
    "many_slices_recurse": (
        *("loops/scheduling/interior.py", "half = len(bounds) // 2", "half = len(bounds) - 1"),
        *("passes/in_place.py", "if is_window and", "if False and"),
    ),
}
BUGS |= HAZARDS


def copy_package(folder):
    package = folder / "spile"
    shutil.copytree(ROOT / "src" / "spile", package, ignore=shutil.ignore_patterns("*.so"))
    shutil.copy(_native.__file__, package)
    return package


def fuzz(folder, *arguments):
    """The first line that the fuzzer prints about the copy in `folder`, if a program fails."""
    # Without `site`, an editable install cannot lead the import back to the original.
    path = os.pathsep.join([str(folder), sysconfig.get_path("purelib")])
    command = [sys.executable, "-S", "-B", "-m", "tests.fuzz", "--no-shrink", "--first", *arguments]
    child = subprocess.run(
        command, cwd=ROOT, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True
    )
    if child.returncode and not child.stdout.startswith("Seed"):
        sys.exit(f"The fuzzer did not run:\n{child.stderr}")
    return child.stdout.splitlines()[0] if child.returncode else None


def try_bug(package, name, count):
    edits, sources = BUGS[name], {}
    for file, right, wrong in zip(edits[::3], edits[1::3], edits[2::3], strict=True):
        path = package / "_impl" / file
        source = sources[path] = path.read_text()
        if source.count(right) != 1:
            sys.exit(f"{file} no longer has {right!r} exactly once. Update the bug {name!r}.")
        path.write_text(source.replace(right, wrong))
    failure = fuzz(package.parent, "--count", str(count), *["--hazards"] * (name in HAZARDS))
    for path, source in sources.items():
        path.write_text(source)
    if failure and fuzz(package.parent, "--seeds", failure.split()[1].rstrip(":")):
        sys.exit(f"This program fails without any planted bug. {failure}")
    return failure


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=list(BUGS), help=", ".join(BUGS))
    parser.add_argument("--count", type=int, default=1000, help="programs to try on each bug")
    options = parser.parse_args()
    caught = 0
    with tempfile.TemporaryDirectory() as folder:
        package = copy_package(Path(folder))
        for name in options.names:
            failure = try_bug(package, name, options.count)
            caught += bool(failure)
            print(f"{name:<40}{failure or 'NOT CAUGHT'}", flush=True)
    print(f"Caught {caught} of {len(options.names)}.")
    return caught < len(options.names)


if __name__ == "__main__":
    sys.exit(main())
