"""Simulated nodes: one program that stands in for the scheduler and the kubelets. It writes status and runs nothing."""
