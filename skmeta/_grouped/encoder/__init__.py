"""The table's encoder: from raw columns to rows of numbers."""

from skmeta._grouped.encoder.table_encoder import Context, TableEncoder, Training

__all__ = ["Context", "TableEncoder", "Training"]
