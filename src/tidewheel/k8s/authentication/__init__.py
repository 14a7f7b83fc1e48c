"""The built-in types of `authentication`, in one module for each version."""
