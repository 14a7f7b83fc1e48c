"""The built-in types of `networking`, in one module for each version."""
