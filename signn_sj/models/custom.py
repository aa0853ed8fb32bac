"""An encoder that the user passes as Python code, with `encoder=`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from torch import Tensor, nn

from signn_sj.errors import InputError
from signn_sj.models.encoder import Encoder, EncoderConfig, Shape

if TYPE_CHECKING:
    import dgl


class PlainModule(Encoder):
    """Makes an `Encoder` of any module that has its `forward` and its `out_feats`."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        out_feats = getattr(module, "out_feats", None)
        if not isinstance(out_feats, int):
            raise InputError(
                f"{type(module).__name__} needs the attribute out_feats: its embeddings' width."
            )
        self.module = module
        self.out_feats = out_feats

    def forward(self, snapshots: Sequence["dgl.DGLGraph"], feats: Tensor) -> Tensor:
        return self.module(snapshots, feats)


@dataclass(frozen=True)
class CustomEncoderConfig(EncoderConfig):
    """`encoder` is a module, which is trained in place, or a function from a `Shape` to one."""

    reads_p = True
    encoder: nn.Module | Callable[[Shape], nn.Module] | None = None

    def build(self, shape: Shape) -> Encoder:
        assert self.encoder is not None
        module = self.encoder if isinstance(self.encoder, nn.Module) else self.encoder(shape)
        return module if isinstance(module, Encoder) else PlainModule(module)
