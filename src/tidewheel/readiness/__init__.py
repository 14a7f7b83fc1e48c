"""Whether Kubernetes objects are ready."""
