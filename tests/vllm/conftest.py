def pytest_collection_modifyitems(items):
    """The old releases come and go before the kept ones are installed: half the disk will do."""
    items.sort(key=lambda item: "old_bundles" not in item.fixturenames)
