from .models import tiny_vit
