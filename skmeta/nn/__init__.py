"""The default network and the paper's. Any other `torch.nn.Module` works as well."""

from skmeta.nn._exported import ExportedNetwork
from skmeta.nn._networks import MLP, ConvNet

__all__ = ["MLP", "ConvNet", "ExportedNetwork"]
