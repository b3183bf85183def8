import torch

from dgm_core.ops import damsm_scores
from tests.support import assert_close


def test_matches_the_definition_pair_by_pair():
    torch.manual_seed(0)
    regions, words, lengths = torch.randn(2, 7, 5), torch.randn(3, 4, 5), torch.tensor([4, 1, 2])
    expected = torch.empty(2, 3)
    for image in range(2):
        for caption in range(3):
            real = words[caption, : lengths[caption]]
            context = (4 * (real @ regions[image].T).softmax(0)).softmax(1) @ regions[image]
            expected[image, caption] = (
                (5 * torch.cosine_similarity(context, real)).exp().sum().log()
            )
    assert_close([damsm_scores(regions, words, lengths)], [expected], 1e-6)
