"""Transport maps: generators that carry noise to a law known only by its unnormalised density."""

from dgm_core.transport.checking import Diagnosis
from dgm_core.transport.fitting import fit_transport_map
from dgm_core.transport.maps import TransportMap, UnreliableMapError

__all__ = ["Diagnosis", "TransportMap", "UnreliableMapError", "fit_transport_map"]
