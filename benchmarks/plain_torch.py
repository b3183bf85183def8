"""The paper's generator and text encoder in plain torch modules, named as the authors' files are.

It shares no code with the package, so it is both the baseline for speed and an independent check.
"""

import pickle
from pathlib import Path

import torch
from torch import Tensor, nn


def conv(inputs: int, outputs: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)


def doubling(inputs: int, outputs: int) -> nn.Module:
    layers = conv(inputs, 2 * outputs), nn.BatchNorm2d(2 * outputs), nn.GLU(1)
    return nn.Sequential(nn.Upsample(scale_factor=2), *layers)


class Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        gated = conv(width, 2 * width), nn.BatchNorm2d(2 * width), nn.GLU(1)
        self.block = nn.Sequential(*gated, conv(width, width), nn.BatchNorm2d(width))

    def forward(self, features: Tensor) -> Tensor:
        return torch.add(features, self.block(features))


class Refinement(nn.Module):
    def __init__(self, width: int, code_size: int, blocks: int) -> None:
        super().__init__()
        self.att = nn.ModuleDict({"conv_context": nn.Conv2d(code_size, width, 1, bias=False)})
        self.residual = nn.Sequential(*(Residual(2 * width) for _ in range(blocks)))
        self.upsample = doubling(2 * width, width)

    def forward(self, features: Tensor, words: Tensor) -> Tensor:
        keys = self.att["conv_context"](words.mT[..., None])[..., 0]
        context = keys @ (keys.mT @ features.flatten(2)).softmax(1)
        out: Tensor = self.upsample(
            self.residual(torch.cat([features, context.view_as(features)], 1))
        )
        return out


class PlainGenerator(nn.Module):
    def __init__(self, width: int = 32, code_size: int = 256, blocks: int = 2) -> None:
        super().__init__()
        self.ca_net = nn.ModuleDict({"fc": nn.Linear(code_size, 400)})
        stem = nn.Linear(200, 512 * width, bias=False), nn.BatchNorm1d(512 * width), nn.GLU()
        self.h_net1 = nn.ModuleDict({"fc": nn.Sequential(*stem, nn.Unflatten(1, (-1, 4, 4)))})
        for level in range(1, 5):
            self.h_net1[f"upsample{level}"] = doubling(32 * width >> level, 16 * width >> level)
        self.h_net2, self.h_net3 = (Refinement(width, code_size, blocks) for _ in range(2))
        self.img_net1, self.img_net2, self.img_net3 = (
            nn.ModuleDict({"img": nn.Sequential(conv(width, 3), nn.Tanh())}) for _ in range(3)
        )

    def forward(self, words: Tensor, sentence: Tensor, noise: Tensor) -> Tensor:
        """The 256 px images alone. `noise` is [B, 200]: the generator's, then the condition's."""
        mean, log_variance = nn.functional.glu(self.ca_net["fc"](sentence)).chunk(2, 1)
        features = torch.cat([mean + noise[:, 100:] * (log_variance / 2).exp(), noise[:, :100]], 1)
        for layer in self.h_net1.values():
            features = layer(features)
        images: Tensor = self.img_net3["img"](self.h_net3(self.h_net2(features, words), words))
        return images


class PlainTextEncoder(nn.Module):
    def __init__(self, vocabulary_size: int, code_size: int = 256) -> None:
        super().__init__()
        self.encoder = nn.Embedding(vocabulary_size, 300)
        self.rnn = nn.LSTM(300, code_size // 2, batch_first=True, bidirectional=True)

    def forward(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """For captions of one length."""
        words, (final, _) = self.rnn(self.encoder(tokens))
        return words, final.transpose(0, 1).flatten(1)


def save_as_authors(
    folder: Path, generator: nn.Module, text_encoder: nn.Module, words: list[str]
) -> tuple[Path, Path, Path]:
    paths = folder / "netG.pth", folder / "text_encoder.pth", folder / "captions.pickle"
    torch.save(generator.state_dict(), paths[0])
    torch.save(text_encoder.state_dict(), paths[1])
    ids = {word: index for index, word in enumerate(words)}
    paths[2].write_bytes(pickle.dumps([[[len(words) - 1]], [], dict(enumerate(words)), ids], 2))
    return paths
