"""The sidecar as it runs in a pod, the audit store and `callward audit` together."""
