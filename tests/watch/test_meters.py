"""Progress bars, the profiler, and their options on the command line."""

import gzip
import io
import json
import re
import subprocess
import sys
import time

import pytest

import spile as jax
import spile.numpy as jnp
from spile import lax, watch
from spile._impl.base import meters


def dawdle(i):
    jax.debug.callback(lambda: time.sleep(0.01))
    return i + 1


def test_a_log_file_gets_whole_lines_with_the_loop_and_its_end(capsys):
    with watch.progress():
        lax.fori_loop(0, 45, lambda _, i: dawdle(i), 0)
        text = capsys.readouterr().err
    assert "\r" not in text and "test_meters.py:" in text
    assert "100%" in text.splitlines()[-1] and "45.0/45.0" in text.splitlines()[-1]


def test_a_terminal_gets_one_line_with_the_count_and_rate_of_a_while(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    with watch.progress():
        lax.while_loop(lambda i: i < 50, dawdle, 0)
    assert terminal.getvalue().count("\n") == 1
    assert re.search(r"50.0step \[.*step/s\]", terminal.getvalue().split("\r")[-1])


def test_a_notebook_gets_its_own_kind_of_bar(monkeypatch):
    import tqdm.auto

    made = []
    monkeypatch.setitem(sys.modules, "ipykernel", sys)
    monkeypatch.setattr(tqdm.auto, "tqdm", lambda **k: made.append(k) or tqdm.tqdm(**k))
    with watch.progress():
        lax.fori_loop(0, 40, lambda _, i: dawdle(i), 0)
    assert [(options["total"], "file" in options) for options in made] == [(40, False)]


@pytest.mark.parametrize("is_while", [False, True])
def test_mapped_loops_count_to_their_end(monkeypatch, is_while):
    def run(steps, x):
        if not is_while:
            return lax.scan(lambda x, _: (jnp.cos(x), None), x, None, length=steps)[0]
        start = (x.astype(int), x)
        return lax.while_loop(lambda s: s[0] < steps, lambda s: (s[0] + 1, jnp.cos(s[1])), start)

    ends, steps = [], 10**5
    close = meters.Meter.close
    monkeypatch.setattr(meters.Meter, "close", lambda m: (ends.append(m._bar), close(m)))
    while not any(bar is not None for bar in ends):  # Until the loop is slow enough to be shown.
        steps *= 3
        with watch.progress():
            jax.vmap(lambda x, n=steps: run(n, x))(jnp.zeros(100))
    (bar,) = [bar for bar in ends if bar is not None]
    assert bar.n == bar.total == (100 if is_while else steps)


def test_only_outermost_loops_are_counted():
    inner = lambda i, x: lax.fori_loop(0, i, lambda _, x: x + 1, x)
    before = set(meters.meters)
    function = jax.jit(lambda x: lax.fori_loop(0, 5, inner, x))
    with watch.progress():
        assert function(0) == 10
    (meter,) = set(meters.meters) - before
    assert [site.kind for site in meter.sites] == ["program", "scan"]


def relax(x):
    def step(_, x):
        return jnp.tanh(x @ x)

    return lax.fori_loop(0, 7, step, x)


def test_a_profile_has_loops_and_kernels_with_their_lines():
    function = jax.jit(relax)
    with watch.profile() as profile:
        function(jnp.eye(100)), function(jnp.eye(100))
    (program,) = profile.programs
    (loop,) = [part for part in program.parts if part.kind == "scan"]
    assert (program.lines, program.calls, loop.calls) == (["relax"], 2, 2)
    assert "lax.fori_loop(0, 7, step, x)" in loop.lines[0]
    kernel = max(loop.parts, key=lambda part: part.seconds)
    assert (kernel.kind, kernel.calls) == ("kernel", 14) and "jnp.tanh(x @ x)" in kernel.lines[0]
    assert 0 < kernel.seconds <= loop.seconds <= program.seconds
    assert "jnp.tanh(x @ x)" in str(profile) and "compiling" in str(profile)
    with watch.profile() as again:
        function(jnp.eye(100))
    assert (again.programs[0].calls, again.compilations) == (1, [])


def test_a_profile_says_why_each_compilation_happened():
    make = lambda: jax.jit(lambda x, n: jax.tree.map(lambda x: x * n, x), static_argnums=1)
    function = make()
    with watch.profile() as profile:
        for args in [(jnp.ones(2), 1), (jnp.ones(3), 1), (jnp.ones(3), 2), ([1.0], 2)]:
            function(*args)
        with jax.default_matmul_precision("float32"):
            function([1.0], 2)
            make()([1.0], 2)
    expected = [
        "first call",
        "x changed from float32[2] to float32[3]",
        "static argument 1 changed from 1 to 2",
        "structure of the arguments",
        "jax_default_matmul_precision changed",
        "new function object",
    ]
    for compilation, reason in zip(profile.compilations, expected, strict=True):
        assert reason in compilation.reason and compilation.trace_seconds > 0


def test_a_trace_has_the_events_that_perfetto_reads(tmp_path):
    with jax.profiler.trace(tmp_path), jax.profiler.StepTraceAnnotation('a "step"', step_num=3):
        jax.profiler.annotate_function(jax.jit(lambda x: relax(x)), "outer")(jnp.eye(100))
    (path,) = tmp_path.glob("plugins/profile/*/perfetto_trace.json.gz")
    events = [x for x in json.load(gzip.open(path))["traceEvents"] if x["ph"] == "X"]
    names = [event["name"] for event in events]
    assert {'a "step" step_num=3', "outer", "compile <lambda>", "trace <lambda>"} <= set(names)
    assert sum("jnp.tanh" in name for name in names) >= 7
    assert all(0 <= event["ts"] + event["dur"] <= events[0]["dur"] for event in events)


def test_a_trace_is_started_and_stopped(tmp_path):
    jax.profiler.start_trace(tmp_path)
    jax.profiler.stop_trace()
    assert len(list(tmp_path.rglob("*.json.gz"))) == 1
    with pytest.raises(RuntimeError, match="No profile started"):
        jax.profiler.stop_trace()


def test_the_command_line_turns_them_on():
    program = """if True:
        import sys, time, jax
        def step(i, x):
            jax.debug.callback(lambda: time.sleep(0.01))
            return x - 1
        print(sys.argv[1:], jax.jit(jax.numpy.log)(jax.lax.fori_loop(0, 40, step, 0.0)))"""
    command = [sys.executable, "-m", "spile", "run"]
    options = ["--progress", "--check", "nan,bounds", "--profile"]
    child = subprocess.run([*command, *options, "-c", program], capture_output=True, text=True)
    assert child.returncode == 1
    assert re.search("(?s)100%.*FloatingPointError.*Tracing .* callback", child.stderr)
    plain = subprocess.run([*command, "-c", program, "--check"], capture_output=True, text=True)
    assert (plain.stdout, plain.stderr) == ("['--check'] nan\n", "")
    assert subprocess.run([*command, "--check=nans", "-c", ""], capture_output=True).returncode == 2


def test_the_profile_gives_each_kernel_its_parallelism():
    def both(x):
        return jnp.sin(x).sum(), lax.fori_loop(0, 9999, lambda _, y: jnp.cos(y), x[0, 0])

    with watch.profile() as profile:
        jax.jit(both)(jnp.ones((2000, 2000)))
    parts = profile.programs[0].parts
    assert max(x.parallelism for x in parts if x.kind == "kernel") >= 64
    assert [x.parallelism for x in parts if x.kind == "scan"] == [1]
