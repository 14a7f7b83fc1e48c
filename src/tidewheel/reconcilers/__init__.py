"""Typed resources and their reconcilers. The public names are those of the module `tidewheel`."""
