from jobs.project import plb, shop

__all__ = ["plb", "shop"]
