"""Finds the parts of CUDA that pip installs, which the plug-in does not look for by itself."""

from __future__ import annotations

import contextlib
import ctypes
import importlib.util
import os
from pathlib import Path

# Each after those that it needs. cuDNN opens NVRTC by name as it runs, and NVRTC its builtins.
_LIBRARIES = """
    cudart nvJitLink nvrtc-builtins nvrtc cublasLt cublas cusparse cusolver cufft cupti nccl cudnn
""".split()


def _folders(plugin_path: str) -> list[Path]:
    """CUDA 12 has a folder for each part, and CUDA 13 one for most of them."""
    package = importlib.util.find_spec("nvidia")
    roots = (package and package.submodule_search_locations) or ()
    folders = [x for root in roots for x in sorted(Path(root).iterdir()) if x.is_dir()]
    is_13 = "cuda13" in Path(plugin_path).parent.name
    return sorted(folders, key=lambda folder: (folder.name == "cu13") != is_13)


def preload_libraries(plugin_path: str) -> None:
    """What pip has not installed is left for the system's loader to find."""
    folders = _folders(plugin_path)
    for name in _LIBRARIES:
        for path in [x for folder in folders for x in folder.glob(f"lib/lib{name}.so.*")][:1]:
            with contextlib.suppress(OSError):
                ctypes.CDLL(os.fspath(path), ctypes.RTLD_GLOBAL)


def data_folder(plugin_path: str) -> str | None:
    """Where `ptxas` and libdevice are, unless `XLA_FLAGS` says."""
    if "xla_gpu_cuda_data_dir" in os.environ.get("XLA_FLAGS", ""):
        return None
    found = [x for x in _folders(plugin_path) if (x / "nvvm" / "libdevice").is_dir()]
    return os.fspath(found[0]) if found else os.environ.get("CUDA_ROOT")
