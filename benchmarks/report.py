"""The table and the plot of docs/performance.md, from what `run.py --json` wrote.

python -m spile run report.py PLOT.png RESULTS.json ...
"""

import json
import runpy
import sys
import timeit
from pathlib import Path

import jax
import jax.numpy as jnp
from matplotlib.figure import Figure

HERE = Path(__file__).parent
COLOURS = {"loops": "tab:blue", "arrays": "tab:orange", "dense": "tab:green"}
OPERATIONS_IN_A_TRANSCENDENTAL = 30


def peak_rate():
    """Float32 operations a second on all cores, in a product that stays in cache."""
    x, product = jnp.ones((768, 256)), jax.jit(lambda x: x @ x[:256])
    return 2 * x.size * 256 / min(timeit.repeat(lambda: product(x), number=1, repeat=300))


def least_seconds(name, rate):
    """If all its arithmetic ran at the peak rate. None for a loop of unknown length."""
    (path,) = HERE.glob(f"*programs/{name}.py")
    program = runpy.run_path(str(path))
    with jax.enable_x64(x64 := program.get("X64", False)):
        function, args = program["build"]()
        costs = jax.jit(function).lower(*args).compile().cost_analysis()
    operations = costs["flops"] + OPERATIONS_IN_A_TRANSCENDENTAL * costs["transcendentals"]
    return None if "while_loop" in path.read_text() else operations * (1 + x64) / rate


def main(plot, *results):
    rate, bars = peak_rate(), []
    print(f"Peak: {rate / 1e9:.0f} GFLOP/s in float32")
    for file in results:
        print("\n| Workload | Group | JAX, ms | spile, ms | Speed | First call | Memory | Bound |")
        print("|---|---|--:|--:|--:|--:|--:|--:|")
        for row in json.loads(Path(file).read_text())["workloads"]:
            *peers, ours = row["measurements"].values()
            metrics = ("steady_s", "first_s", "peak_rss_mb")
            best = {metric: min(peer[metric] for peer in peers) for metric in metrics}
            ratios = [best[metric] / ours[metric] for metric in metrics]
            least = least_seconds(row["name"], rate)
            cells = [f"{1000 * x['steady_s']:.3g}" for x in (best, ours)]
            cells += [f"{ratio:.2f}x" for ratio in ratios]
            cells.append(f"{ours['steady_s'] / least:.1f}" if least else "")
            print("|", " | ".join([row["name"], row["group"], *cells]), "|")
            bars.append((row["group"], ratios[0], row["name"]))
    draw(sorted(bars, key=lambda bar: (-list(COLOURS).index(bar[0]), bar[1])), plot)


def draw(bars, path):
    figure = Figure(figsize=(7, 0.22 * len(bars) + 1), layout="constrained")
    panel = figure.add_subplot()
    for group, colour in reversed(COLOURS.items()):
        members = [(name, ratio - 1) for kind, ratio, name in bars if kind == group]
        panel.barh(*zip(*members), left=1, color=colour, label=group)
    panel.set_xscale("log")
    panel.set_xticks([0.5, 1, 2, 4, 8, 16], ["0.5", "1", "2", "4", "8", "16"])
    panel.minorticks_off()
    panel.margins(y=0.01)
    panel.set_xlabel("times faster than the fastest JAX")
    panel.legend(reverse=True, loc="lower right")
    figure.savefig(path)


if __name__ == "__main__":
    main(*sys.argv[1:])
