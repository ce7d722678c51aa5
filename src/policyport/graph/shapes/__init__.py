"""What can be proved of each tensor's shape, and of values that are made from shapes.

The batch size is a symbol that stands for any number from 1 up. Every conclusion holds whenever
the step runs without an error and no size overflows its integer type.
"""
