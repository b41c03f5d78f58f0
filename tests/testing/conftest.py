from harness.training.backends import backend

# While tests are collected: it is too late once any of them has run an operation.
backend.configure(repeatable=True)
