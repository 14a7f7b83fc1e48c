"""The built-in types of `storage`, in one module for each version."""
