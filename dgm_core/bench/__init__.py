"""`dgm bench`: the fused operators against plain torch."""
