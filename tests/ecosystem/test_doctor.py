"""`spile doctor` reads programs that the tests write. Each would fail if it were run."""

import textwrap

import pytest

from spile.compat._doctor import doctor


@pytest.fixture
def examine(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path / "site-packages")

    def run(target, files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            data = text if isinstance(text, bytes) else f"{textwrap.dedent(text)}\n1 / 0".encode()
            (tmp_path / name).write_bytes(data)
        status, (out, errors) = doctor([target]), capsys.readouterr()
        return status, [line for line in out.splitlines() if ".py:" in line], errors

    return run


def test_each_way_to_take_a_name(examine):
    script = """\
    import jax, jax.numpy as jnp
    from jax._src.lax.control_flow import scan
    from jax.experimental.jet import (
        jet as taylor,
    )
    def f(jax):
        return jax.live_arrays, late.pallas_call, jnp.sum(jax, axis=0, colour=1)
    from jax.experimental import pallas as late
    rnn = jax.experimental.rnn
    rnn.lstm("x")(jax.errors.KeyReuseError)
    jax.config.update("jax_enable_x64", True), jax.config.update("jax_no_option", 1)
    jax.tree_multimap, jax.lax.nd_loop
    """
    assert examine("a.py", {"a.py": script})[:2] == (
        1,
        [
            "a.py:4: jax.experimental.jet.jet",
            "a.py:7: jax.experimental.pallas.pallas_call",
            "a.py:7: jax.numpy.sum(colour=)",
            "a.py:8: jax.experimental.pallas",
            "a.py:9: jax.experimental.rnn",
            "a.py:10: jax.errors.KeyReuseError",
            "a.py:10: jax.experimental.rnn.lstm",
            "a.py:11: jax.config.update('jax_no_option')",
            "a.py:12: jax.lax.nd_loop  (newer than JAX 0.10.2)",
            "a.py:12: jax.tree_multimap  (JAX 0.10.2 lacks it too)",
        ],
    )


LIBRARY = {
    "a.py": "import helper",
    "helper.py": "def f():\n    import outer.inner",
    "site-packages/outer/__init__.py": "",
    "site-packages/outer/inner/__init__.py": "from .. import (\n    used,\n)",
    "site-packages/outer/used.py": "import jax, outer.inner\njax.live_arrays, jax.tree_map",
    "site-packages/outer/unused.py": "from jax import live_arrays",
}


def test_imports_are_followed_and_a_package_is_read_whole(examine):
    used = "site-packages/outer/used.py:2: jax.live_arrays"
    assert examine("a.py", LIBRARY)[1] == [used]
    assert examine("outer", {})[1] == ["site-packages/outer/unused.py:1: jax.live_arrays", used]


@pytest.mark.parametrize(
    "data",
    [
        b"\xef\xbb\xbfimport jax\r\njax.live_arrays\r\n",
        b"# coding: latin-1 \xe9\nimport jax; jax.live_arrays",
    ],
)
def test_files_are_decoded_as_python_does(examine, data):
    assert examine("a.py", {"a.py": data})[1] == ["a.py:2: jax.live_arrays"]


def test_a_program_that_lacks_nothing(examine):
    assert examine("a.py", {"a.py": "import jax\njax.jit(abs, inline=True)"}) == (0, [], "")


@pytest.mark.parametrize(
    "target, text",
    [
        ("a.py", "a.py, line 2"),
        ("b.py", "neither a file"),
        ("c.ipynb", "notebook"),
        ("", "neither"),
    ],
)
def test_what_cannot_be_read_is_explained(examine, target, text):
    status, _, errors = examine(target, {"a.py": "import jax\nprint 1", "c.ipynb": b"{}"})
    assert status == 2 and text in errors
