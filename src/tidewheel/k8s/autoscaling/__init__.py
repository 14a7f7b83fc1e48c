"""The built-in types of `autoscaling`, in one module for each version."""
