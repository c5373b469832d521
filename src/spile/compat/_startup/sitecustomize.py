"""Python runs this at start-up when its folder is on `PYTHONPATH`. It installs the `jax` alias."""

import importlib.util
import os
import sys


def _install_alias(folder: str) -> None:
    compat = os.path.dirname(folder)
    if importlib.util.find_spec("spile") is None:
        sys.path.append(os.path.dirname(os.path.dirname(compat)))
    spec = importlib.util.spec_from_file_location("_spile_alias", os.path.join(compat, "_alias.py"))
    assert spec is not None and spec.loader is not None
    alias = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(alias)
    alias.alias_this_process()


def _step_aside(folder: str) -> None:
    """Leave `sys.path` as it would have been, and run the `sitecustomize` that this one hides."""
    sys.path[:] = [entry for entry in sys.path if entry != folder]
    this = sys.modules.pop(__name__)
    if importlib.util.find_spec(__name__) is None:
        sys.modules[__name__] = this
    else:
        importlib.import_module(__name__)


if __name__ == "sitecustomize":
    _install_alias(os.path.dirname(__file__))
    _step_aside(os.path.dirname(__file__))
