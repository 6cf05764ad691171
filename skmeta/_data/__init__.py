"""Users' data, on its way from what they pass to the `Rows` that learners work on.

`forms` finds the tasks in a call's arguments, and `tables` pools and cuts raw tables. `validation`
turns each table into finite numbers, and `rows` holds the result. `splits` decides which tasks are
held out and which rows are adapted on. `scaling` standardises rows for a network.
"""
