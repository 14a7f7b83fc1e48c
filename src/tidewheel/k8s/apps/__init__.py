"""The built-in types of `apps`, in one module for each version."""
