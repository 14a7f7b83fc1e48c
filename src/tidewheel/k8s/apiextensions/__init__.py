"""The built-in types of `apiextensions`, in one module for each version."""
