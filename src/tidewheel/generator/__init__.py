"""Writes Python classes for the kinds that CRDs and OpenAPI documents describe."""
