"""The built-in types of `certificates`, in one module for each version."""
