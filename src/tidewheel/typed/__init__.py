"""Typed resources: classes that stand for kinds, and their JSON. No I/O."""
