"""Callward on a real Kubernetes node."""
