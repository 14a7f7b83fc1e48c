"""The reconciler of one Environment: its namespace, its installation, its readiness, its claimant and its sleep."""
