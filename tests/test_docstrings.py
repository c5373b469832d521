"""Everything public has a docstring, and the examples in them print what they show."""

import doctest
import inspect
import re

import numpy as np
import pytest

import spile
from tests.public import PATHS, offered

# These explain their arguments and their result, and have an example.
EXPLAINED = {
    "": (
        "jit grad value_and_grad vmap jvp vjp linearize linear_transpose jacfwd jacrev hessian "
        "checkpoint custom_jvp custom_vjp pmap shard_map eval_shape make_jaxpr pure_callback "
        "device_put device_get block_until_ready"
    ),
    ".experimental": ("io_callback"),
    ".debug": ("print callback"),
    ".lax": (
        "scan while_loop fori_loop cond switch map associative_scan stop_gradient select "
        "dynamic_slice dynamic_update_slice top_k psum"
    ),
    ".numpy": (
        "array asarray zeros ones full zeros_like ones_like arange linspace eye meshgrid reshape "
        "transpose squeeze expand_dims broadcast_to concatenate stack split tile repeat roll flip "
        "pad where take take_along_axis sort argsort unique nonzero searchsorted sum mean prod "
        "max min argmax argmin std var all any cumsum diff clip dot matmul einsum outer diag "
        "trace exp log sqrt sin cos tanh abs square power maximum minimum isnan allclose interp"
    ),
    ".numpy.linalg": ("norm solve inv det slogdet cholesky eigh svd qr lstsq"),
    ".random": (
        "key PRNGKey split fold_in normal uniform randint bernoulli categorical choice permutation"
    ),
    ".nn": ("relu sigmoid softplus gelu silu softmax log_softmax logsumexp one_hot"),
    ".tree": ("map leaves structure unflatten reduce flatten"),
}
for _path in (".export", ".watch"):
    EXPLAINED[_path] = " ".join(n for n, x in offered(_path).items() if not inspect.isclass(x))


def public():
    """Each function and class of spile's own, once, under the first name that it has."""
    found = {}
    for path in PATHS:
        for name, x in offered(path).items():
            home = getattr(x, "__module__", None) or "spile"
            if home.partition(".")[0] in ("spile", "functools"):
                found.setdefault(id(x), (f"spile{path}.{name}", x))
    return dict(found.values())


def own_docstring(x):
    """Not one that is inherited, or that Python makes up from a tuple's or a dataclass's fields."""
    text = x.__doc__ or ""
    is_inherited = not inspect.isclass(x) and text == type(x).__doc__
    is_made_up = inspect.isclass(x) and re.fullmatch(rf"{x.__name__}\(.*\)", text)
    return "" if is_inherited or is_made_up else inspect.cleandoc(text)


PUBLIC = public()
EXAMPLES = {name: own_docstring(x) for name, x in PUBLIC.items() if ">>> " in own_docstring(x)}


def test_everything_public_has_a_docstring():
    assert [name for name, x in PUBLIC.items() if not own_docstring(x)] == []


@pytest.mark.parametrize("path", EXPLAINED)
def test_the_common_functions_are_explained(path):
    functions = offered(path)
    for name in EXPLAINED[path].split():
        function = functions[name]
        text = own_docstring(function)
        assert "\nExamples:\n    >>> " in text, name
        assert "\nReturns:\n" in text or inspect.isclass(function), name
        arguments = re.search(r"(?s)\nArgs:\n(.*?)\n\n", text)
        described = re.findall(r"(?m)^    \**(\w+): ", arguments[1]) if arguments else []
        if isinstance(function, spile.numpy.ufunc):
            assert len(described) == function.nin, name
        else:
            parameters = inspect.signature(function).parameters
            assert described == [p for p in parameters if not p.startswith("_")], name


def as_case(name):
    links_the_runtime = "to_c(" in EXAMPLES[name]
    return pytest.param(name, marks=[pytest.mark.uninstrumented] * links_the_runtime)


@pytest.mark.parametrize("name", [as_case(name) for name in EXAMPLES])
def test_example(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"jax": spile, "jnp": spile.numpy, "lax": spile.lax, "np": np, "__name__": __name__}
    test = doctest.DocTestParser().get_doctest(EXAMPLES[name], names, name, None, 0)
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    report = []
    failed, attempted = runner.run(test, out=report.append)
    assert attempted and not failed, "".join(report)
