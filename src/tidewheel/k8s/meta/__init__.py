"""The built-in types of `meta`, in one module for each version."""
