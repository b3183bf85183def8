"""The training photos' poses, and choosing one that suits a caption."""

import math

import torch
from torch import Tensor, nn

from attngan.pose.pose import Pose
from attngan.pose.skeleton import Skeleton

LEAST_CHOICES, MOST_CHOICES, CHOSEN_SHARE = 4, 400, 0.4
SCENE_WORTH, MATCH_WORTH = 8, 50.0
"""A scene outranks a name of several words, and either outranks any likeness of captions."""


class PoseLibrary(nn.Module):
    """A row for each of N photos. Words are vocabulary ids, padded with 0."""

    keypoints: Tensor
    background: Tensor
    words: Tensor
    """[N, M]: the words that set the photo's captions apart. No colour is among them."""
    word_weights: Tensor
    """[N, M]: their TF-IDF."""
    names: Tensor
    """[N, 4]: the last word of the class's name, then its others."""
    scene_words: Tensor
    """[S, W]: the synonyms for each kind of scene, such as flight."""
    scenes: Tensor
    """[N, S]: 1 where some caption of the photo has one of them."""
    prior: Tensor
    """[N]: higher for a more typical pose, and for one that fits in the image."""
    least_relevance: Tensor | None
    """[1], if N is small: any photo is a choice that suits this share as well as the best."""

    def __init__(self, skeleton: Skeleton, tables: dict[str, Tensor]) -> None:
        super().__init__()
        self.skeleton = skeleton
        self.register_buffer("least_relevance", None)
        for name, table in tables.items():
            self.register_buffer(name, table.float() if table.is_floating_point() else table)
        self.known_ids = 1 + max(int(t.max()) for t in (self.words, self.names, self.scene_words))
        rows = set(map(tuple, self.names.tolist()))
        self.distinct_names = [[word for word in row if word] for row in rows]

    def forward(self, tokens: Tensor, noise: Tensor) -> Pose:
        """A pose for each caption of `tokens` [B, L], picked by the first two values of `noise`.

        The candidates are the photos that match the most names and scenes, best suited first.
        Standard normal noise picks evenly among the leading ones, and truncated noise the best.
        """
        said = noise.new_zeros(tokens.shape[0], self.known_ids)  # len() fixes an export's batch
        tokens = tokens * (tokens < self.known_ids)
        said = said.scatter(1, tokens, (tokens > 0).to(said.dtype))

        def look_up(table: Tensor) -> Tensor:
            return said.index_select(1, table.flatten()).view(-1, *table.shape)

        names = look_up(self.names)
        scenes = look_up(self.scene_words).amax(2) @ self.scenes.T
        matches = names[..., 0] * names.sum(2) + SCENE_WORTH * scenes
        likeness = (look_up(self.words) * self.word_weights).sum(2)
        most = min(MOST_CHOICES, len(self.prior))
        relevance = MATCH_WORTH * matches + likeness
        candidates = matches == matches.amax(1, keepdim=True)
        if self.least_relevance is None:
            choices = (CHOSEN_SHARE * candidates.sum(1, keepdim=True)).floor()
        else:
            bar = self.least_relevance * (likeness * candidates).amax(1, keepdim=True)
            relevant = (candidates & (likeness >= bar)).to(likeness.dtype)
            choices, relevance = relevant.sum(1, keepdim=True), relevance + MATCH_WORTH * relevant
        ranked = (relevance + self.prior).topk(most).indices
        choices = choices.clamp(min(LEAST_CHOICES, most), most)
        ranks = torch.minimum((noise[:, :1].abs() / math.sqrt(2)).erf() * choices, choices - 1)
        chosen = ranked.gather(1, ranks.long())[:, 0]
        pose = Pose(self.keypoints[chosen], self.background[chosen])
        return pose.mirrored(noise[:, 1] < 0, self.skeleton)
