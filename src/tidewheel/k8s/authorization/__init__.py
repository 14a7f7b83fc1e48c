"""The built-in types of `authorization`, in one module for each version."""
