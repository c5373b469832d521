"""Fuzzes the readers that we wrote. Each gives a right answer or its own kind of error."""

import copy
import random
import warnings
from pathlib import Path

import numpy as np
import pytest

import spile as jax
import spile.numpy as jnp
from spile import export
from spile._impl.base import config, container

SAMPLE = Path(__file__).parent.parent / "export" / "version_1.spile"
ODD = [None, True, -1, 0, 1, 2, 3, 7, 2**31, 2**70, 0.5, "", "a", "float32", "int8", [], [0], {}]


@pytest.fixture
def seeds(pytestconfig):
    """So many generators in CI, and thirty times as many under --full."""
    factor = 30 if pytestconfig.getoption("--full") else 1
    return lambda count: map(random.Random, range(count * factor))


def places(node):
    """Every container of a JSON value, with each of its keys."""
    if isinstance(node, (list, dict)):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield node, key
            yield from places(node[key])


def mutated(content, rng):
    content = copy.deepcopy(content)
    known = list(places(content))
    node, key = rng.choice(known)
    kind = rng.randrange(4)
    if kind == 0:
        del node[key]
    elif kind == 1:
        alike = [x[k] for x, k in known if type(x[k]) is type(node[key])]
        node[key] = copy.deepcopy(rng.choice(alike))
    else:
        node[key] = rng.choice(ODD)
    return content


def damaged(data, rng):
    at = rng.randrange(rng.choice([24, len(data)]))
    changed = bytes([data[at] ^ rng.randrange(1, 256)])
    return data[:at] + rng.choice(
        [b"", data[at + 1 :], changed + data[at + 1 :], b"\0" + data[at:]]
    )


def test_exported_files(seeds):
    data, ran = SAMPLE.read_bytes(), 0
    content, blobs = container.unpack(b"SPILEXPT", 1, data)
    for rng in seeds(150):
        with pytest.raises(ValueError, match="not an exported function"):
            export.deserialize(damaged(data, rng))
        try:  # With a checksum that fits.
            stored = export.deserialize(
                container.pack(b"SPILEXPT", 1, mutated(content, rng), blobs)
            )
        except ValueError:
            continue
        jax.core.check_jaxpr(stored._closed)
        shapes = [[n if type(n) is int else 4 for n in x.shape] for x in stored.in_avals]
        if all(np.prod(shape, dtype=float) < 1e6 for shape in shapes):
            leaves = [jnp.zeros(shape, x.dtype) for shape, x in zip(shapes, stored.in_avals)]
            try:
                jax.eval_shape(
                    lambda a, k, f=stored: f.call(*a, **k), *stored.in_tree.unflatten(leaves)
                )
            except (ValueError, TypeError):
                continue
            ran += 1
    assert ran


def test_cache_entries(seeds, tmp_path):
    with config.cache_dir(tmp_path):
        call = lambda: jax.jit(lambda x: x + 1)(1).item()
        call()
        (entry,) = tmp_path.iterdir()
        data = entry.read_bytes()
        for rng in seeds(15):
            entry.write_bytes(damaged(data, rng))
            with pytest.warns(UserWarning, match="damaged"):
                assert call() == 2


def test_shapes(seeds):
    def size(rng, depth):
        if not depth or rng.random() < 0.3:
            return rng.choice(["a", "b", "1", "2", "3", "0"])
        forms = "({}+{}) ({}-{}) ({}*{}) floordiv({},{}) mod({},{}) min({},{}) max({},{}) ({})^2"
        return rng.choice(forms.split()).format(size(rng, depth - 1), size(rng, depth - 1))

    noise = [*"ab_,,()[]+-*^%/.019 \0\n'é", "...", "**", "min(", "1e3", "True", "9" * 5000, ")^8"]
    functions = {"floordiv": lambda a, b: a // b, "mod": lambda a, b: a % b}
    for rng in seeds(600):
        text = size(rng, 3)
        try:
            (parsed,) = export.symbolic_shape(text)
            values = {"a": rng.randrange(1, 9), "b": rng.randrange(1, 9)}
            expected = eval(text.replace("^", "**"), functions | values)
            assert jax._impl.ir.sizes.substitute(parsed, values) == expected, (text, values)
        except (ValueError, ZeroDivisionError, jax.errors.InconclusiveDimensionOperation):
            pass
        at = rng.randrange(len(text) + 1)
        text = text[:at] + "".join(rng.choices(noise, k=rng.randrange(1, 4))) + text[at:]
        for read in (export.symbolic_shape, lambda x: export.SymbolicScope([f"a >= {x}"])):
            try:
                with warnings.catch_warnings(action="ignore"):
                    shape = read(text)
            except ValueError:
                continue
            if type(shape) is tuple:
                assert all(type(n) is int or export.is_symbolic_dim(n) for n in shape), text


@pytest.mark.parametrize(
    "text",
    [
        "(((((((a+b+c+d)^8)^8)^8)^8)^8)^8)^8",
        "(" * 14 + "9" + ")^8" * 14,
        "*".join(f"(a{k}+b{k})" for k in range(40)),
        "-" * 100_000 + "a",
        "a+" * 100_000 + "a",
    ],
    ids=range(5),
)
def test_a_shape_that_would_take_for_ever_is_refused(text):
    with pytest.raises(ValueError, match="symbolic shape"):
        export.symbolic_shape(text)


def test_a_divisor_that_may_be_negative_is_refused():
    with pytest.raises(ValueError, match="may be negative"):
        export.symbolic_shape("mod(a + b, 2 - a)")


def test_einsum_strings(seeds):
    agreed = 0
    for rng in seeds(600):
        words = [rng.choices(["i", "j", "K", "..."], k=rng.randrange(4)) for _ in range(3)]
        inputs = words[: rng.randrange(1, 3)]
        text = ",".join(map("".join, inputs)) + rng.choice(["", "->" + "".join(words[2])])
        if rng.random() < 0.3:
            at = rng.randrange(len(text) + 1)
            text = text[:at] + rng.choice([*",.-> ", "->"]) + text[at:]
        shapes = [[rng.choice([2, 2, 2, 2, 1, 3]) for _ in word] for word in inputs]
        arrays = [np.arange(1, 1 + np.prod(s), dtype=np.int32).reshape(s) for s in shapes]
        try:
            got = jnp.einsum(text, *arrays)
        except ValueError:
            got = None
        try:
            expected = np.einsum(text, *arrays)
        except ValueError:
            continue  # NumPy refuses a few that JAX takes, such as a sum over an ellipsis.
        assert got is not None and got.tolist() == expected.tolist(), (text, shapes)
        agreed += 1
    assert agreed > 100


def test_xla_flags(seeds, monkeypatch):
    flag, counts = "--xla_force_host_platform_device_count", set()
    parts = [flag, f" {flag}=", f"{flag}=3", *"=\"' \t-02é²", "9" * 5000, " --other"]
    for rng in seeds(500):
        monkeypatch.setenv("XLA_FLAGS", "".join(rng.choices(parts, k=rng.randrange(6))))
        try:
            with config.options["num_cpu_devices"](-1):
                counts.add(jax.device_count())
        except ValueError as error:
            assert "XLA_FLAGS" in str(error)
    assert {1, 2, 3} <= counts and 0 not in counts
