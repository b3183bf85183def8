"""What the commands do with a method: fit it, hold it, compare it, and save its samples."""
