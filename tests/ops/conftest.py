"""Without `--full`, the tests of costly rows are sampled."""

import zlib

ONE_IN = 6


def pytest_collection_modifyitems(config, items):
    def is_kept(item):
        row = item.callspec.params.get("row") if hasattr(item, "callspec") else None
        return not getattr(row, "costly", False) or zlib.crc32(item.name.encode()) % ONE_IN == 0

    if not config.getoption("full"):
        config.hook.pytest_deselected(items=[item for item in items if not is_kept(item)])
        items[:] = filter(is_kept, items)
