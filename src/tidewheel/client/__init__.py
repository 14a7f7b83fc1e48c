"""A thin Kubernetes client: credentials, requests, discovery, list and watch."""
