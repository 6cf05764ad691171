from skmeta._meta.validation import Temperatures

__all__ = ["Temperatures"]
