"""The two ways into llvmlite: its C library for tested releases, and else its public interface."""

import os
import subprocess
import sys

import llvmlite
import pytest

from spile._impl.backends.cpu import llvm, llvm_direct

WORK = """
import os
from concurrent.futures import ThreadPoolExecutor
import numpy as np
import spile as jax, spile.numpy as jnp
from spile._impl.backends.cpu import llvm

x = np.linspace(0, 1, 900, dtype="f").reshape(30, 30)
def check(k):
    result = jax.jit(lambda x: jnp.sort(jnp.sin(x) @ x.T + k))(x)
    np.testing.assert_allclose(result, np.sort(np.sin(x) @ x.T + k), 1e-5)

with ThreadPoolExecutor(3) as pool:
    checks = [pool.submit(check, k) for k in range(6)]
    checks[0].result()
    if os.fork() == 0:  # While the others compile.
        check(9)
        os._exit(7)
    assert os.waitstatus_to_exitcode(os.wait()[1]) == 7
    [done.result() for done in checks]
print(type(llvm.binding()).__name__)
"""
SEVEN = "define i32 @f() { ret i32 7 }"


@pytest.fixture
def choose(monkeypatch):
    monkeypatch.delenv("SPILE_PUBLIC_LLVMLITE", raising=False)

    def choose(release):
        monkeypatch.setattr(llvmlite, "__version__", release)
        return llvm._choose_binding()

    return choose


@pytest.mark.parametrize("forced, name", [("1", "Public"), ("", "Direct")])
def test_threads_and_a_forked_child_compile(forced, name):
    environment = os.environ | {"SPILE_PUBLIC_LLVMLITE": forced}
    output = subprocess.check_output([sys.executable, "-c", WORK], env=environment, timeout=150)
    assert output.decode().strip() == name


@pytest.mark.parametrize("release", ["0.51.0", "0.50.0rc1", "1.48.0", "0+unknown"])
def test_an_untested_release_is_not_called_directly(choose, release):
    assert type(choose(release)).__name__ == "Public"


def test_a_library_that_lacks_a_function_is_not_called_directly(choose, monkeypatch):
    monkeypatch.setitem(llvm_direct._SIGNATURES, "NoSuchFunction", (None,))
    assert type(choose("0.50.0")).__name__ == "Public"


def test_a_release_that_is_too_old_is_named(choose):
    with pytest.raises(ImportError, match=r"0\.48 or later, and found 0\.47\.0"):
        choose("0.47.0")


@pytest.mark.parametrize("as_assembly", [False, True])
@pytest.mark.parametrize("target", [None, ("arm64-apple-darwin", "apple-m1", "+neon")])
def test_both_ways_give_the_same_code_and_report_bad_code(choose, target, as_assembly):
    results = []
    for binding in (choose("0.50.0"), choose("9.0.0")):
        binding.enable_all_targets()
        backlog = binding.new_backlog(True, as_assembly)
        for text in (SEVEN, "nonsense"):
            backlog.add(text)
        backlog.close()
        backlog.work(binding.new_machine(*(target or binding.host())), False)
        good, (succeeded, problem) = backlog.results()
        assert good[0] and not succeeded and b"nonsense" in problem
        results.append((good, binding.host()))
    assert results[0] == results[1]
