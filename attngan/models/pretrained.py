"""ImageNet networks from torchvision, with weights from the Hugging Face hub."""

import torchvision
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from dgm_core.errors import InputError

RESNET18 = "timm/resnet18.a1_in1k"
INCEPTION_V3 = "timm/inception_v3.tv_in1k"
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def resnet18() -> nn.Module:
    return _with_weights(torchvision.models.resnet18(), RESNET18)


def inception_v3() -> nn.Module:
    """With batch norm folded into the convolutions."""
    network = torchvision.models.inception_v3(init_weights=False, aux_logits=False)
    for unit in list(_with_weights(network, INCEPTION_V3).modules()):
        if isinstance(unit, torchvision.models.inception.BasicConv2d):
            unit.conv, unit.bn = fuse_conv_bn_eval(unit.conv, unit.bn), nn.Identity()
    folded: nn.Module = network.requires_grad_(False).eval()
    return folded


def _with_weights(network: nn.Module, repository: str) -> nn.Module:
    network.load_state_dict(_download(repository))
    return network.requires_grad_(False).eval()


def _download(repository: str) -> dict[str, Tensor]:
    try:
        return load_file(hf_hub_download(repository, "model.safetensors"))
    except OSError as error:
        raise InputError(
            f"could not download {repository} from huggingface.co ({type(error).__name__}); "
            "offline, copy it into the Hugging Face cache first"
        ) from error
