"""Write and run Kubernetes operators in Python."""
