"""Real agent frameworks, unmodified, as protected pods."""
