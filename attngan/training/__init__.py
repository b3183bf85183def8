"""Training: DAMSM first, then the GAN."""
