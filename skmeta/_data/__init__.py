"""Users' data: its forms, its checks, its scaling and its splits."""
