"""Black-box benchmarks against a real API server. Run them with `python -m benchmarks`.

Each module here is one benchmark, and its docstring is the method. It defines:

    OBJECTS   the size that its targets are set for
    RUNS      what to measure, each on a fresh cluster. The first is compared with the second
    FIGURES   the rows of its table
    measure   an async function from a `Bench` to a dict that has each figure's key
"""
