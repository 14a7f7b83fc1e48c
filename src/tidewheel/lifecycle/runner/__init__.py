"""The runner of the lifecycle operator."""
