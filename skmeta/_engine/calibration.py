class Temperatures:
    pass
