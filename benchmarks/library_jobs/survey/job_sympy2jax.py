"""sympy2jax: a symbolic expression as a module, differentiated by its constants."""

import equinox as eqx
import jax.numpy as jnp
import sympy
import sympy2jax

GROUP = "arrays"


def build():
    x, y = sympy.symbols("x y")
    module = sympy2jax.SymbolicModule(
        1.5 * sympy.cos(2.0 * x) * sympy.exp(-0.3 * y**2) + sympy.erf(x * y) + sympy.log(2.5 + x)
    )
    run = lambda a, b: eqx.filter_value_and_grad(lambda m: jnp.mean(m(x=a, y=b) ** 2))(module)
    return run, (jnp.linspace(0.0, 2.0, 10_000), jnp.linspace(-1.0, 3.0, 10_000))
