import tidewheel.pools  # noqa: F401
