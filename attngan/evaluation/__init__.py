"""Measuring a model: FID, and whether its images follow the caption."""
