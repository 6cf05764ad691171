"""The default network and the paper's. Any other `torch.nn.Module` works as well."""

from skmeta._saving.versioned import publish
from skmeta.nn._adapter import Adapter as Adapter
from skmeta.nn._columns import Columns as Columns
from skmeta.nn._columns import Ramps as Ramps
from skmeta.nn._exported import AveragedLinear, ExportedNetwork
from skmeta.nn._exported import CumulativeLogits as CumulativeLogits
from skmeta.nn._networks import MLP, Conv4, ConvNet, SkipMLP
from skmeta.nn._pooled import Pooled as Pooled

# The other classes are not for users. They are imported above because saved files name them.
__all__ = ["MLP", "AveragedLinear", "Conv4", "ConvNet", "ExportedNetwork", "SkipMLP"]

publish(globals())
