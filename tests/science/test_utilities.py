"""`tree_util`, `dtypes` and `test_util`, against JAX."""

# ruff: noqa: E501

import numpy as np
import pytest

PRELUDE = """
T, tree = jax.tree_util, {"a": [1, (2, None)], "b": 3}
check = __import__(jax.__name__ + ".test_util").test_util
def raises(f):
    try:
        return f() and False
    except AssertionError:
        return True
wrong = jax.custom_jvp(lambda x: x * x)
wrong.defjvp(lambda xs, ts: (wrong(*xs), ts[0]))
def keyed(register):
    class Pair:
        def __init__(self, *parts): self.parts = parts
        def tree_flatten_with_keys(self):
            return list(zip([T.GetAttrKey("x"), T.FlattenedIndexKey(1)], self.parts)), None
        tree_unflatten = classmethod(lambda cls, _, parts: cls(*parts))
    register(Pair)
    return [(T.keystr(path), leaf) for path, leaf in T.tree_leaves_with_path(Pair(1, 2))]
"""


@pytest.mark.parametrize(
    "source",
    [
        "T.tree_leaves(tree), str(T.tree_structure(tree)), T.tree_map(lambda x: -x, tree)",
        "[T.keystr(path) for path, _ in T.tree_flatten_with_path(tree)[0]], str(T.DictKey('a'))",
        "[f(lambda p, x: T.keystr(p), tree) for f in (T.tree_map_with_path, jax.tree.map_with_path)]",
        "T.all_leaves([1, 2]), T.all_leaves([1, [2]]), T.tree_all(tree), T.tree_all([1, 0])",
        "T.is_tree_node(list), T.is_tree_node(int), T.treedef_is_leaf(T.tree_structure(1))",
        "list(T.flatten_one_level(tree)[0]), [str(k) for k, _ in T.flatten_one_level_with_keys(tree)[0]]",
        "T.tree_broadcast({'a': 7, 'b': 8}, tree), T.tree_reduce(max, tree, 9)",
        "T.tree_reduce_associative(max, tree), list(map(str, T.treedef_children(T.tree_structure(tree))))",
        "T.tree_transpose(T.tree_structure([0, 0]), None, [(1, 2), (3, 4)])",
        "keyed(T.register_pytree_with_keys_class)",
        "keyed(lambda c: T.register_pytree_with_keys(c, c.tree_flatten_with_keys, c.tree_unflatten))",
        "str(jax.dtypes.canonicalize_dtype('f8')), jax.dtypes.scalar_type_of(x).__name__",
        "[jax.dtypes.issubdtype(jax.random.key(0).dtype, t) for t in (jax.dtypes.prng_key, jax.dtypes.extended)]",
        "[raises(lambda: check.check_jvp(f, lambda *a: jax.jvp(f, *a), (x,))) for f in (jnp.sin, wrong)]",
        "[raises(lambda: check.check_vjp(f, lambda *a: jax.vjp(f, *a), (x,))) for f in (jnp.sin, wrong)]",
    ],
)
def test_matches_jax(source, oracle):
    oracle.compare(PRELUDE + source, x=np.array([1.0, 2.0], "f"))
