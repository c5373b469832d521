"""Where the runtime finds OpenBLAS."""

import glob
import importlib.util
import os


def library_path() -> str:
    # Importing the package would load the library, and start threads that the runtime never uses.
    spec = importlib.util.find_spec("scipy_openblas32")
    for folder in (spec and spec.submodule_search_locations) or ():
        for path in glob.glob(os.path.join(glob.escape(folder), "lib", "libscipy_openblas*")):
            return path
    raise ImportError("spile needs OpenBLAS. Install it with `pip install scipy-openblas32`.")
