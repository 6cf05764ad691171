"""Ordinary estimators on one table that holds its task ids.

A fitted one is an encoder, a prior and a store of rows, which `snapshot` holds together. The
encoder turns the table into rows of numbers. To answer a row, the prior adapts on the stored rows
of its task.
"""
