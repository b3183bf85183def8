"""Data for the methods: where it comes from, and how it is standardised."""
