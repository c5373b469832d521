"""The functions of `tree_util` under short names."""

from spile._impl.base.pytrees.leaves import tree_all as all
from spile._impl.base.pytrees.leaves import tree_broadcast as broadcast
from spile._impl.base.pytrees.leaves import tree_flatten as flatten
from spile._impl.base.pytrees.leaves import tree_leaves as leaves
from spile._impl.base.pytrees.leaves import tree_map as map
from spile._impl.base.pytrees.leaves import tree_reduce as reduce
from spile._impl.base.pytrees.leaves import tree_reduce_associative as reduce_associative
from spile._impl.base.pytrees.leaves import tree_structure as structure
from spile._impl.base.pytrees.leaves import tree_transpose as transpose
from spile._impl.base.pytrees.leaves import tree_unflatten as unflatten
from spile._impl.base.pytrees.nodes import static
from spile._impl.base.pytrees.paths import tree_flatten_with_path as flatten_with_path
from spile._impl.base.pytrees.paths import tree_leaves_with_path as leaves_with_path
from spile._impl.base.pytrees.paths import tree_map_with_path as map_with_path

__all__ = [
    "all",
    "broadcast",
    "flatten",
    "flatten_with_path",
    "leaves",
    "leaves_with_path",
    "map",
    "map_with_path",
    "reduce",
    "reduce_associative",
    "static",
    "structure",
    "transpose",
    "unflatten",
]
