"""The built-in types of `node`, in one module for each version."""
