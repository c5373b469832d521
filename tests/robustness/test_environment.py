"""Settings in the environment are read as people type them, and the console command works."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import spile
from spile._impl.base import config


def python(program, **variables):
    command = [sys.executable, "-c", f"import spile as jax; {program}"]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)


def test_spaces_capitals_quotes_and_empty_values():
    names = "enable_x64 disable_jit spile_max_isa compilation_cache_max_size spile_enable_passes "
    names += "spile_dump_to spile_fast_math spile_checks"
    done = python(
        f"print(*map(jax.config.read, {names.split()}), jax.device_count(), "
        "jax._native.thread_count(), sep='|')",
        JAX_ENABLE_X64=" True ",
        JAX_DISABLE_JIT="on",
        JAX_SPILE_MAX_ISA="AVX2\n",
        JAX_COMPILATION_CACHE_MAX_SIZE=" 1000",
        JAX_SPILE_ENABLE_PASSES=" ",
        JAX_SPILE_CHECKS="NaN, div",
        SPILE_NUM_THREADS=" 3 ",
        XLA_FLAGS=' --xla_dump_to="a b"  --xla_cpu_enable_fast_math --other=1 '
        "--xla_force_host_platform_device_count=2 --xla_force_host_platform_device_count='5'",
    )
    assert done.stdout == "True|True|avx2|1000|True|a b|True|('nan', 'div')|5|3\n", done.stderr


def test_every_option_names_its_variable(monkeypatch):
    known, refused = dict(config.options), set()
    monkeypatch.setattr(config, "options", {})
    monkeypatch.setattr(config.Option, "set", lambda self, value: self.check(value))
    for name, option in known.items():
        monkeypatch.setenv(variable := f"JAX_{name.upper()}", "maybe")
        try:
            config.define(name, None, option.check)
        except ValueError as error:
            assert f"{variable} cannot be 'maybe'" in str(error)
            refused.add(name)
    assert {"enable_x64", "num_cpu_devices", "spile_checks", "spile_max_isa"} <= refused


def test_other_variables_are_named_too(monkeypatch):
    assert "SPILE_NUM_THREADS cannot be 'many'" in python("", SPILE_NUM_THREADS="many").stderr
    monkeypatch.setenv("XLA_FLAGS", "--xla_force_host_platform_device_count=four")
    with config.options["num_cpu_devices"](-1), pytest.raises(ValueError, match="XLA_FLAGS"):
        spile.devices()


def test_the_console_command():
    def command(*arguments):
        return subprocess.check_output(
            [Path(sys.executable).with_name("spile"), *arguments]
        ).decode()

    assert all(word in command("--help") for word in ("run", "demo", "export-c", "info"))
    assert command("--version").startswith("spile 0.")
    labels = {line[:16].strip() for line in command("info").splitlines()}
    assert {"CPU", "vector width", "threads", "BLAS", "cache"} <= labels
    assert command("run", "-c", "import jax; print(jax.__spec__.name)") == "spile\n"
