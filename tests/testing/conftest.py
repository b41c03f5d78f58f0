from harness.training.backend import backend

# While tests are collected: it is too late once any of them has run an operation.
backend.configure(repeatable=True)
