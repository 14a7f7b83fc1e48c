"""The built-in types of `discovery`, in one module for each version."""
