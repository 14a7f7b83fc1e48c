"""The built-in types of `resource`, in one module for each version."""
