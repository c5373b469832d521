"""Writes the array workloads with ten times the data into a folder, for `run.py --dir`."""

import sys
from pathlib import Path

PROGRAMS = Path(__file__).parent / "programs"
CHANGES = {
    "graph_aggregate": {"20_000, 200_000": "200_000, 2_000_000"},
    "lennard_jones": {"(10, 10, 10)": "(15, 15, 14)", "11.5": "17.25"},  # Ten times the pairs.
    "option_pricing": {"32_768, 64": "327_680, 64"},
    "softmax_layernorm": {"4096": "40960"},
    "stencil_reaction": {"384, 100": "1216, 100"},
}

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for name, changes in CHANGES.items():
        text = (PROGRAMS / f"{name}.py").read_text()
        for old, new in changes.items():
            assert old in text, f"{name} no longer has {old}"
            text = text.replace(old, new)
        (folder / f"{name}.py").write_text(text)
