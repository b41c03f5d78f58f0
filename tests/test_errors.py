from harness.errors import cause


def test_a_cause_leaves_out_the_stack_that_tensorflow_puts_before_it():
    frames = '  File "/a/b.py", line 8, in serve\n\n' * 40
    text = (
        f"Graph error:\n\nDetected at node x defined at (most recent call last):\n{frames}Too big."
    )
    assert cause(ValueError(text)) == "ValueError: Graph error: Too big. (b.py, line 8)"
