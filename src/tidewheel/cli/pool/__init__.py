"""`tidewheel pool`, which makes, lists and deletes pools of environments."""
