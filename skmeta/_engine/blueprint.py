from skmeta._network.blueprint import Blueprint, _Slot

__all__ = ["Blueprint", "_Slot"]
