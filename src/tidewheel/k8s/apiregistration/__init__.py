"""The built-in types of `apiregistration`, in one module for each version."""
