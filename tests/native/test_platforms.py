"""What differs between machines: quotas, thread counts, processors, and the limits of BLAS."""

import dataclasses
import os
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest

import spile as jax
import spile.numpy as jnp
from spile import _native, lax
from spile._impl.backends import compile as compiler
from spile._impl.backends.cpu import llvm, target
from spile._impl.backends.generate import generate
from spile.export._c import programs

UNLIMITED = 2**63 - 1
NEON = target.Target("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon", 16, True, False)
on_x86 = pytest.mark.skipif(not llvm.host()[0].startswith("x86_64"), reason="It runs x86 code.")


@pytest.mark.parametrize(
    "lines, files, limits",
    [
        ("0::/", {"cpu.max": "max 100000", "memory.max": "max"}, (UNLIMITED, UNLIMITED)),
        (
            "0::/jobs/7/step",
            {"cpu.max": "6400 100", "jobs/7/cpu.max": "250 100", "jobs/7/step/memory.max": "4096"},
            (3, 4096),
        ),
        ("0::/mine", {"other/cpu.max": "100 100"}, (UNLIMITED, UNLIMITED)),
        (  # Version 1, in a container that sees its own cgroup as the root.
            "5:cpu,cpuacct:/docker/ab\n4:memory:/docker/ab\n3:cpuset:/",
            {
                "cpu,cpuacct/cpu.cfs_quota_us": "200",
                "cpu,cpuacct/cpu.cfs_period_us": "100",
                "memory/docker/ab/memory.limit_in_bytes": "99",
            },
            (2, 99),
        ),
    ],
)
def test_the_tightest_quota_above_the_process_counts(tmp_path, lines, files, limits):
    contents = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (contents | {"proc/self/cgroup": lines}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert _native.cgroup_limits(str(tmp_path)) == limits


@pytest.mark.parametrize("own, openmp, count", [("", "5", 5), ("3", "5", 3), ("", " 7,2", 7)])
def test_openmps_variable_counts_unless_ours_is_set(own, openmp, count):
    environment = os.environ | {"SPILE_NUM_THREADS": own, "OMP_NUM_THREADS": openmp}
    command = [sys.executable, "-c", "from spile import _native; print(_native.thread_count())"]
    assert int(subprocess.check_output(command, env=environment)) == count


def test_more_threads_than_blas_has_buffers():
    program = (
        "import numpy as np, spile as jax, spile.numpy as jnp\n"
        "a = np.broadcast_to(np.eye(100, dtype='c8') + 0.001, (1200, 100, 100))\n"
        "print(abs(jax.jit(jnp.linalg.eigvals)(a)).max().round(2))"
    )
    environment = os.environ | {"SPILE_NUM_THREADS": "300"}
    child = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True)
    assert (child.stdout, child.stderr) == (b"1.1\n", b"")


def test_only_what_lapack_cannot_count_is_refused():
    compiled = lambda f, *shape: jax.jit(f).lower(jax.ShapeDtypeStruct(shape, "f4")).compile()
    assert compiled(lax.linalg.lu, 40_000, 40_000) and compiled(jnp.linalg.eigh, 30_000, 30_000)
    with pytest.raises(ValueError, match="more elements than LAPACK can count"):
        compiled(jnp.linalg.svd, 20_000, 20_000)


@on_x86
def test_float16_on_a_processor_that_cannot_convert_it():
    every = np.arange(2**16).astype(np.uint16).view(np.float16)
    wide = every.astype(np.float32)
    with np.errstate(all="ignore"):
        between = np.concatenate([wide / 2 + np.roll(wide, 1) / 2, wide * 1.0003, wide / 3000])
        expected = wide, between.astype(np.float16)
    with mock.patch.object(compiler, "current_target", lambda: target.portable_targets()["x86-64"]):
        found = jax.jit(lambda x, y: (x.astype("f4"), y.astype("f2")))(every, between)
    for a, b in zip(found, expected, strict=True):
        np.testing.assert_array_equal(a, b)


def test_c_export_has_a_target_where_llvm_reports_no_features():
    mac = dataclasses.replace(NEON, triple="arm64-apple-darwin", cpu="apple-m1", features="")
    with mock.patch.object(llvm, "host", lambda: [mac.triple, mac.cpu, ""]):
        with mock.patch.object(programs, "current_target", lambda: mac):
            assert programs.choose_target(None).features == "+neon"


def innermost_loops_on_neon(function, *args):
    """The instructions from each label to the branch back to it, where no other loop is inside."""
    from spile._impl.backends.cpu.loader import machine_for

    with jax._impl.base.config.enable_checks(False):
        code = generate(jax.make_jaxpr(function)(*args).original(), "f", NEON)
    modules = [f"target triple{text}" for text in code.text.split("target triple")[1:]]
    with machine_for(NEON) as machine:
        text = "".join(
            machine.compile(x, as_assembly=True).decode() for x in modules or [code.text]
        )
    lines, labels, spans = [x.split("//")[0].strip() for x in text.splitlines()], {}, []
    for number, line in enumerate(lines):
        if line.endswith(":"):
            labels[line[:-1]] = number
        elif line.startswith(("b.", "b\t", "cb", "tb")) and line.split()[-1] in labels:
            spans.append(range(labels[line.split()[-1]] + 1, number))
    inner = [
        x
        for x in spans
        if not any(y != x and y.start >= x.start and y.stop <= x.stop for y in spans)
    ]
    return [[lines[k] for k in span if lines[k] and lines[k][0] != "."] for span in inner]


def test_a_small_matrix_that_a_loop_carries_stays_in_neons_registers():
    step = lambda _, p: p * (1 - p) + p[::-1] / 8
    loops = innermost_loops_on_neon(lambda p: lax.fori_loop(0, 99, step, p), np.ones((6, 6), "f4"))
    body = max(loops, key=len)
    assert sum(x.startswith(("fm", "fsub")) for x in body) >= 18
    assert not [x for x in body if x.startswith(("st", "ld"))]


def test_the_interior_of_a_stencil_has_no_branches_on_neon():
    def smooth(u):
        p = jnp.pad(u, 1)
        return u + (p[2:, 1:-1] + p[:-2, 1:-1] + p[1:-1, 2:] + p[1:-1, :-2]) / 8

    loops = innermost_loops_on_neon(smooth, np.ones((100, 1003), "f4"))
    vectors = [x for x in loops if sum(".4s" in line and "fadd" in line for line in x) >= 3]
    assert any(not any(line.startswith(("b.", "b\t", "cb", "tb")) for line in x) for x in vectors)


@pytest.mark.parametrize(
    "triple, cpu, described",
    [
        ("aarch64-unknown-linux-gnu", "neoverse-n1", (16, 32, 64)),
        ("aarch64-unknown-linux-gnu", "apple-m1", (16, 32, 128)),
        ("arm64-apple-darwin", "generic", (16, 32, 128)),
        ("x86_64-apple-darwin", "nehalem", (16, 16, 64)),
    ],
)
def test_vectors_registers_and_cache_lines(triple, cpu, described):
    chosen = target.Target(triple, cpu, "", 16, has_fma=True, has_masks=False)
    assert (chosen.vector_bytes, chosen.vector_registers, chosen.line_bytes) == described
