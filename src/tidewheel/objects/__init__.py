"""Kubernetes objects as plain values. Nothing here does I/O."""
