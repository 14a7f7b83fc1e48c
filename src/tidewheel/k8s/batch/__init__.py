"""The built-in types of `batch`, in one module for each version."""
