"""Tracebacks show the user's frames, and spile's only if `jax_traceback_filtering` is off."""

import os
import re
import subprocess
import sys
import traceback

import pytest

import spile as jax
from spile._impl.base.tracebacks import NOTE

PROGRAM = """
import spile as jax

def users_step(carry, x):
    return carry + jax.numpy.ones(2) @ jax.numpy.ones(3), x

def users_loss(x):
    return jax.lax.scan(users_step, x, length=3)[0]

def test_users_call():
    jax.jit(jax.grad(users_loss))(1.0)
"""
IN_IPYTHON = f"""
from IPython.core.interactiveshell import InteractiveShell
InteractiveShell.instance(colors="nocolor").run_cell({PROGRAM + "test_users_call()"!r})
"""
IN_A_THREAD = "import threading; threading.Thread(target=test_users_call).start()"
CHAINED = """
try:
    test_users_call()
except TypeError as error:
    raise ExceptionGroup("both", [error, KeyError()]) from None
"""
HOSTS = {
    "python": (PROGRAM + "test_users_call()", []),
    "thread": (PROGRAM + IN_A_THREAD, []),
    "group": (PROGRAM + CHAINED, []),
    "ipython": (IN_IPYTHON, []),
    "pytest": (PROGRAM, ["-m", "pytest", "--tb=short", "--disable-plugin-autoload"]),
}
OWN_FRAME = re.compile(r"spile/[\w/]+\.py")


def output_of(folder, program, mode, arguments=()):
    (folder / "program.py").write_text(program)
    environment = os.environ | {"JAX_TRACEBACK_FILTERING": mode, "IPYTHONDIR": str(folder)}
    command = [sys.executable, *arguments, "program.py"]
    child = subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, timeout=100
    )
    return child.stdout + child.stderr


@pytest.mark.parametrize("mode", ["", "off"])
@pytest.mark.parametrize("host", HOSTS)
def test_only_the_users_frames_are_shown(host, mode, tmp_path):
    program, arguments = HOSTS[host]
    output = output_of(tmp_path, program, mode, arguments)
    for name in ("test_users_call", "users_loss", "users_step"):
        assert f"in {name}" in output
    assert "TypeError" in output
    assert bool(OWN_FRAME.search(output)) == (mode == "off"), output
    assert (NOTE in output) == (mode != "off")


@pytest.mark.parametrize("mode", ["remove_frames", "quiet_remove_frames", "tracebackhide"])
def test_the_other_modes_hide_too(mode, tmp_path):
    output = output_of(tmp_path, HOSTS["python"][0], mode)
    assert NOTE in output and not OWN_FRAME.search(output)


def test_the_cause_of_an_error_in_a_callback_keeps_the_users_frames(tmp_path):
    program = """import spile as jax
def users_callback(x): 1 / 0
jax.jit(lambda x: jax.debug.callback(users_callback, x))(1.0)"""
    output = output_of(tmp_path, program, "auto")
    assert "in users_callback" in output and "JaxRuntimeError" in output
    assert not OWN_FRAME.search(output)


def test_an_unrelated_error_goes_untouched_to_the_earlier_hook(tmp_path):
    program = """import sys
sys.excepthook = lambda kind, error, _: print(kind.__name__, vars(error))
import spile
1 / 0"""
    assert output_of(tmp_path, program, "auto") == "ZeroDivisionError {}\n"


def test_a_caught_error_is_whole_and_the_option_causes_no_tracing():
    traces = []
    double = jax.jit(lambda x: traces.append(x) or 2 * x)
    double(1.0)
    jax.config.update("jax_traceback_filtering", "auto")
    try:
        double(1.0)
        with pytest.raises(TypeError) as caught:
            jax.numpy.ones(2) @ jax.numpy.ones(3)
    finally:
        jax.config.update("jax_traceback_filtering", "off")
    assert len(traces) == 1
    assert OWN_FRAME.search("".join(traceback.format_exception(caught.value)))


def test_an_unknown_mode_is_refused():
    with pytest.raises(ValueError, match="jax_traceback_filtering must be one of"):
        jax.config.update("jax_traceback_filtering", "some")
