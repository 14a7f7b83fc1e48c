"""The ResourceClaim controller.

A field of a claim is declared in `api/crds.py`. `request.py` validates the spec, `binder.py` passes it to the handle,
and `bound.py` builds the status of a bound claim. `admission.py` holds both back while a limit is reached.
"""
