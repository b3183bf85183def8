"""AttnGAN's networks, and the file that stores a trained model."""
