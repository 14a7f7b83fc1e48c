"""The built-in types of `coordination`, in one module for each version."""
