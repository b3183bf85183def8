import pytest
import torch

from attngan.training.losses import edge_loss


@pytest.mark.parametrize("turns", range(4))
def test_a_line_costs_most_at_an_edge(turns):
    def with_line(column):
        images = torch.zeros(2, 3, 64, 64)
        images[..., column] = -1
        return images.rot90(turns, (2, 3))

    assert edge_loss(with_line(0)) > 10 * edge_loss(with_line(30))
    assert edge_loss(torch.ones(2, 3, 64, 64)) == 0
