"""Fused operators and the training loop that generative methods share."""
