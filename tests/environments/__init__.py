"""A package, so that its tests can share CRDs and an operator that go when the last of them has run."""
