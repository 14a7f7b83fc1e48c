"""The HTTP API for runners and callbacks. All that it knows is in the cluster, so any replica can serve any request."""
