class Blueprint:
    pass


class _Slot:
    pass
