"""The built-in types of `admissionregistration`, in one module for each version."""
