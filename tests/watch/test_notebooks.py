"""What a notebook shows for a profile and for a recording."""

import base64
import sys
from html.parser import HTMLParser

import spile as jax
import spile.numpy as jnp
from spile import watch

MARKUP = "<b id='x'>&amp;$^$"
TAGS = {"p", "table", "thead", "tbody", "tr", "th", "td", "code", "br", "img"}


class Page(HTMLParser):
    def __init__(self, shown):
        super().__init__()
        self.tags, self.texts, self.images = set(), [], []
        self.feed(shown._repr_html_())
        self.close()

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if tag == "img":
            self.images.append(base64.b64decode(dict(attributes)["src"].partition(",")[2]))

    def handle_data(self, data):
        self.texts.append(data)


def recorded(name, value):
    with watch.recording() as log:
        for _ in range(3):
            watch.record(name, value)
    return log


def test_a_recording_is_a_table_and_a_plot_and_its_names_stay_text():
    page = Page(recorded(MARKUP, {"<i>": jnp.ones(2)}))
    assert page.texts == ["name", "rows", "each row", f"{MARKUP}['<i>']", "3", "float32[2]"]
    assert page.tags <= TAGS
    assert [image[:4] for image in page.images] == [b"\x89PNG"]


def test_a_recording_of_many_arrays_lists_all_and_plots_the_first():
    page = Page(recorded("x", [1.0] * 9))
    assert "x[8]" in page.texts and "first 8" in page.texts[-1]


def test_a_recording_without_matplotlib_is_a_table(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    page = Page(recorded("x", 1.0))
    assert "x" in page.texts and page.images == []


def test_a_profile_is_a_table_and_names_and_paths_stay_text():
    scope = {"jnp": jnp}
    exec(compile("f = lambda x: jnp.sort(x @ x)", f"{MARKUP}.py", "exec"), scope)
    scope["f"].__name__ = scope["f"].__qualname__ = "<u>"
    with watch.profile() as profile:
        jax.jit(scope["f"])(jnp.ones((200, 200)))
    page = Page(profile)
    assert "table" in page.tags and page.tags <= TAGS
    assert "program <u>" in page.texts and "<u>: its first call in this profile" in page.texts
    assert any(f"{MARKUP}.py:1, in <lambda>" in text for text in page.texts)


def test_empty_ones_say_so():
    with watch.recording() as log, watch.profile() as profile:
        pass
    assert Page(log).texts == ["Nothing was recorded."]
    assert Page(profile).texts == ["Tracing 0.00 ms, compiling 0.00 ms, running 0.00 ms."]
