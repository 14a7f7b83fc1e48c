"""The built-in types of `events`, in one module for each version."""
