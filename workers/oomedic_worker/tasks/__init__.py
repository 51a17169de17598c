"""What a worker does for the service: publishing, Actions runners and mirrors."""
