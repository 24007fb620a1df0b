"""What the cluster tests are built from."""
