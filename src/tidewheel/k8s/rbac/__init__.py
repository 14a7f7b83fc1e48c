"""The built-in types of `rbac`, in one module for each version."""
