"""Small suites for tests."""


def dense(units, activation=None, **arguments):
    return {"type": "Dense", "units": units, "activation": activation or "linear", **arguments}


def tables(task=None, matrix=None, layers=None, **rest):
    """A one-cell suite on the wine data, with any part replaced."""
    return {
        "task": {"data": "wine"} | (task or {}),
        "models": {"net": {"layers": layers or [dense(5, "relu"), dense(3, "softmax")]}},
        "matrix": {
            "optimizer": "adam",
            "learning_rate": 0.01,
            "batch_size": 16,
            "seeds": 1,
            "epochs": 2,
        }
        | (matrix or {}),
    } | rest
