from functools import partial

from timm.layers import trunc_normal_
from timm.models import register_model
from timm.models.vision_transformer import VisionTransformer
from torch import nn


@register_model
def tiny_vit(pretrained=False, **options):
    return VisionTransformer(16, 8, embed_dim=12, depth=1, norm_layer=partial(nn.LayerNorm))
