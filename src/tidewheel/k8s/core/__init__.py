"""The built-in types of `core`, in one module for each version."""
