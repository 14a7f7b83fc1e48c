"""The built-in types of `flowcontrol`, in one module for each version."""
