"""The playground of `attngan serve`: a page, and an HTTP API."""
