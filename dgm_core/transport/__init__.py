"""Transport maps: generators that carry noise to a law known only by its unnormalised density."""

from dgm_core.transport.fitting import fit_transport_map
from dgm_core.transport.maps import TransportMap

__all__ = ["TransportMap", "fit_transport_map"]
