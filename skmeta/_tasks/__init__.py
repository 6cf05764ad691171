"""Users' data, from whatever form it came in to checked arrays."""
