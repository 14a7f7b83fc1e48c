"""The source of a class, which is a chart or manifests: how it is rendered for one copy, and checked."""
