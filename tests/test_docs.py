"""The examples in the README and the manual run, and print what they show."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.public import PATHS

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
RUN_PAGE = """
import doctest, re, sys
text = re.sub(r"(?m)^```.*$", "", open(sys.argv[1]).read())
test = doctest.DocTestParser().get_doctest(text, {"__name__": "__main__"}, "page", sys.argv[1], 0)
runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
sys.exit(runner.run(test).failed)
"""


def run(folder, *arguments):
    """In a process of its own, since a page may set options that last."""
    command = [sys.executable, "-m", "spile", "run", *arguments]
    child = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=200)
    assert child.returncode == 0, child.stdout + child.stderr
    return child


def as_case(page):
    links_the_runtime = "to_c(" in page.read_text()
    return pytest.param(page, id=page.name, marks=[pytest.mark.uninstrumented] * links_the_runtime)


@pytest.mark.parametrize("page", [as_case(page) for page in PAGES if ">>> " in page.read_text()])
def test_page(page, tmp_path):
    run(tmp_path, "-c", RUN_PAGE, page)


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere():
    broken = []
    for page in PAGES:
        prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text())
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append((page.name, name, anchor))
    assert broken == []


def test_the_table_of_options_has_every_option_and_its_default():
    program = f"""if True:
        import importlib, spile
        for path in {PATHS}:
            importlib.import_module("spile" + path)
        spile.jit(lambda x: x + 1)(1)  # The compiler loads late, and may define some.
        for name, value in spile.config.values.items():
            print(name, repr(value))
    """
    plain = {k: x for k, x in os.environ.items() if not k.startswith(("JAX_", "XLA_"))}
    output = subprocess.check_output([sys.executable, "-c", program], env=plain, text=True)
    rows = re.findall(r"(?m)^\| `(jax_\w+)` \| `(.*?)` \|", (ROOT / "docs/options.md").read_text())
    assert sorted(map(" ".join, rows)) == sorted(output.splitlines())


def test_the_demo_melts_its_crystal_and_draws_it(tmp_path):
    output = run(tmp_path, ROOT / "examples" / "demo.py", "5000").stdout
    assert "temperature 0.20   order 1.00" in output and "to 0." in output
    assert float(output.rpartition(" to ")[2][:4]) < 0.3
    assert (tmp_path / "melting.png").stat().st_size
