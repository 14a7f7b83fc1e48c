"""Sets up a cluster that runs real containers, and the images that the end-to-end tests run on it."""
