"""A bug's life, from its first failure to its fix."""
