"""Pretrained networks, with weights from the Hugging Face hub or a folder of the user's."""

import os
from pathlib import Path
from typing import Any

import torchvision
from huggingface_hub import hf_hub_download
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from dgm_core.errors import InputError
from dgm_core.ops import FrozenConv3x3

RESNET18 = "timm/resnet18.a1_in1k"
INCEPTION_V3 = "timm/inception_v3.tv_in1k"
DINO_SMALL = "timm/vit_small_patch16_224.dino"
DINOV2_SMALL = "timm/vit_small_patch14_dinov2.lvd142m"
REPOSITORIES = (RESNET18, INCEPTION_V3, DINO_SMALL, DINOV2_SMALL)
FOLDER_VARIABLE = "ATTNGAN_BACKBONES"
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def resnet18() -> nn.Module:
    """torchvision's network, frozen, as are the others here."""
    return _with_weights(torchvision.models.resnet18(), RESNET18)


def inception_v3() -> nn.Module:
    """With batch norm folded into the convolutions, and the 3×3 ones on the fused kernel."""
    network = torchvision.models.inception_v3(init_weights=False, aux_logits=False)
    for name, unit in list(_with_weights(network, INCEPTION_V3).named_modules()):
        if isinstance(unit, torchvision.models.inception.BasicConv2d):
            unit.conv, unit.bn = fuse_conv_bn_eval(unit.conv, unit.bn), nn.Identity()
            if (unit.conv.kernel_size, unit.conv.stride) == ((3, 3), (1, 1)):
                network.set_submodule(name, _Rectified3x3(unit.conv))
    folded: nn.Module = network.requires_grad_(False).eval()
    return folded


class _Rectified3x3(FrozenConv3x3):
    """A 3×3 convolution and a ReLU. The kernel always pads, so an unpadded one loses its border."""

    def __init__(self, conv: Any) -> None:
        super().__init__(conv.weight, conv.bias, "relu")
        self.inside = slice(None) if any(conv.padding) else slice(1, -1)

    def forward(self, images: Tensor, skip: Tensor | None = None) -> Tensor:
        return super().forward(images)[..., self.inside, self.inside]


def dinov2_small() -> nn.Module:
    """For 224 px images."""
    return vision_transformer(DINOV2_SMALL, 224)


def vision_transformer(repository: str, image_size: int) -> nn.Module:
    """timm's network, with its position embeddings resampled for `image_size` px."""
    from timm.models import create_model
    from timm.models.vision_transformer import checkpoint_filter_fn

    kind = repository.partition("/")[2].partition(".")[0]
    network: nn.Module = create_model(kind, img_size=image_size, num_classes=0)
    network.load_state_dict(checkpoint_filter_fn(read_weights(repository), network))
    return network.requires_grad_(False).eval()


def file_name(repository: str) -> str:
    """In the folder that ATTNGAN_BACKBONES names."""
    return f"{repository.partition('/')[2]}.safetensors"


def _with_weights(network: nn.Module, repository: str) -> nn.Module:
    network.load_state_dict(read_weights(repository))
    return network.requires_grad_(False).eval()


def read_weights(repository: str) -> dict[str, Tensor]:
    """The state dictionary of a hub repository."""
    try:
        return load_file(path := weights_file(repository))
    except SafetensorError:
        raise InputError(f"{path} is cut short, or is not a safetensors file") from None


def weights_file(repository: str) -> Path:
    """In the folder that ATTNGAN_BACKBONES names, or else in the hub's cache, downloaded once."""
    if folder := os.environ.get(FOLDER_VARIABLE):
        if not (path := Path(folder, file_name(repository))).is_file():
            raise InputError(f"{FOLDER_VARIABLE} is set, but {path} is missing")
        return path
    try:
        return Path(hf_hub_download(repository, "model.safetensors"))
    except OSError as error:
        raise InputError(
            f"could not download {repository} from huggingface.co ({type(error).__name__}); "
            f"offline, put {file_name(repository)} in a folder and name it in {FOLDER_VARIABLE}"
        ) from error
