"""What `init`, `connect` and `doctor` do to get a repository and a service going."""
