"""The built-in types of `scheduling`, in one module for each version."""
