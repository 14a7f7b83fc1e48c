"""The built-in types of `policy`, in one module for each version."""
