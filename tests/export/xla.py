"""Runs StableHLO text under XLA. Only the oracle's process imports this."""

import re

import jax
import numpy as np
from jaxlib import _jax


def run(text, args):
    if "?" in text:
        text = _refined(text, args)
    with jax.enable_x64(True):
        device = jax.devices()[0]
        options = _jax.CompileOptions()
        options.env_option_overrides = [("xla_cpu_enable_fast_min_max", False)]  # It drops NaN.
        executable = device.client.compile_and_load(text, [device], options)
        results = executable.execute([jax.device_put(x) for x in args])
        return [np.asarray(x) for x in results]


def _refined(text, args):
    """Calls the function from a `main` with the arguments' own shapes, and has XLA work them in."""
    parameters, results = re.search(r"@main\((.*)\) -> \((.*)\) \{", text).groups()
    general = re.findall(r"tensor<\S*>", parameters)
    names = [f"%a{k}" for k in range(len(args))]
    exact = []
    for kind, x in zip(general, args):
        element = re.fullmatch(r"tensor<(?:[?\d]+x)*(.*)>", kind)[1]
        exact.append(f"tensor<{''.join(f'{n}x' for n in x.shape)}{element}>")
    outputs = ", ".join(f"%r{k}" for k in range(results.count("tensor")))
    signature = ", ".join(f"{name}: {kind}" for name, kind in zip(names, exact))
    casts = [
        f"{n}_ = stablehlo.convert {n} : ({t}) -> {g}" for n, t, g in zip(names, exact, general)
    ]
    operands = ", ".join(f"{name}_" for name in names)
    main = f"""
      func.func public @main({signature}) -> ({results}) {{
        {" ".join(casts)}
        {outputs} = func.call @general({operands}) : ({", ".join(general)}) -> ({results})
        return {outputs} : {results}
      }}
    }}"""
    whole = text.replace("public @main", "private @general").rstrip().removesuffix("}") + main
    return _jax.mlir.refine_polymorphic_shapes(whole.encode())
