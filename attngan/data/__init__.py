"""From published files to a prepared dataset, and from that to batches."""
