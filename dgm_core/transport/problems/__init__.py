"""The problems of `dgm posterior`."""
