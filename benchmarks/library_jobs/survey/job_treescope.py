"""Treescope: a tree of arrays as text with summaries, and as HTML. The text is the result."""

import jax
import jax.numpy as jnp
import numpy as np
import treescope

GROUP = "arrays"


def build():
    tree = {
        "weights": jnp.arange(600.0).reshape(20, 30),
        "mask": jnp.arange(40) > 3,
        "type": jax.ShapeDtypeStruct((2,), jnp.int32),
    }
    with treescope.active_autovisualizer.set_scoped(treescope.ArrayAutovisualizer()):
        assert "arrayviz" in treescope.render_to_html(tree, compressed=False)
    text = treescope.render_to_text(tree)
    return lambda x: x + 0, (np.frombuffer(text.encode(), np.uint8),)
