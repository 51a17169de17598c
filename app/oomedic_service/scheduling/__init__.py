"""What runs where and when, and within which budget."""
