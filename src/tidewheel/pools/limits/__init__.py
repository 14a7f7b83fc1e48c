"""Admits claims under their providers' limits.

A claim asks with a ticket (`claim/admission.py`). `queue.py` decides who is next, `ledger.py` makes that decision hold
against other operators, and `controller.py` tells the claims.
"""
