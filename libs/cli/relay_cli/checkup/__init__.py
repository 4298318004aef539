"""What `relay doctor` looks at. No check starts a stack or calls a model."""
