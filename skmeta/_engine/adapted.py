from skmeta.nn import ExportedNetwork

_Standalone = ExportedNetwork


class FixedWeights:
    pass


class RandomWeights:
    pass
