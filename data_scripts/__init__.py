"""Scripts that fetch or draw datasets."""
