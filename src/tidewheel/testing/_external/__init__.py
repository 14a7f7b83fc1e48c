"""Running tests on a cluster that the user names with `--tw-kubeconfig`, where other people's work runs too."""
