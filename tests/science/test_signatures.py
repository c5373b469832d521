"""Each function takes the arguments that JAX's does, by the same names."""

import pytest

from tests.oracle import run
from tests.science.test_stats import SHAPES

MODULES = (
    "random nn nn.initializers numpy.linalg lax.linalg scipy.special scipy.linalg scipy.signal "
    "scipy.fft scipy.ndimage scipy.optimize scipy.sparse.linalg scipy.cluster.vq scipy.stats"
).split()
DISTRIBUTIONS = [*SHAPES, "dirichlet", "multinomial", "multivariate_normal"]

# Two of `numpy`'s functions serve `linalg` as they are.
PARAMETERS = """
import importlib, inspect
module = importlib.import_module(jax.__name__ + "." + path)
functions = {name: getattr(module, name) for name in names}
{
    name: list(inspect.signature(f).parameters)
    for name, f in functions.items()
    if callable(f) and name not in ("matmul", "tensordot") and not inspect.isclass(f)
}
"""


@pytest.mark.parametrize("path", MODULES + [f"scipy.stats.{d}" for d in DISTRIBUTIONS])
def test_parameter_names(oracle, path):
    values = {"path": path, "names": __import__(f"spile.{path}", fromlist=["__all__"]).__all__}
    assert run(PARAMETERS, values) == oracle.run(PARAMETERS, **values)
