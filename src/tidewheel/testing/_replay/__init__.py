"""Fault replay: a scenario's clean run, and the same scenario again with one fault at a time."""
