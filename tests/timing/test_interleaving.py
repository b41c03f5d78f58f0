from functools import partial

import pytest

from harness.timing.interleaving import Interleaving, joined, take_turns


def work(log, name, count, address):
    with joined(Interleaving(address, [])) as reach:
        for position in range(count):
            reach([position])
            log.append(name)


def test_two_alternate_so_that_neither_is_always_first():
    log = []
    take_turns([partial(work, log, name, 4) for name in "ab"])
    assert "".join(log) in ("abbaabba", "baabbaab")


def test_one_that_ends_early_fails_or_never_comes_leaves_the_others_to_finish():
    def fails(address):
        work(log, "b", 1, address)
        raise OSError("gone")

    log = []
    with pytest.raises(OSError, match="gone"):
        take_turns([partial(work, log, "a", 5), fails, lambda address: None])
    assert sorted(log) == [*"aaaaab"]


def test_a_party_may_send_one_process_after_another():
    def twice(address):
        work(log, "b", 2, address)
        work(log, "c", 2, address)

    log = []
    take_turns([partial(work, log, "a", 4), twice])
    # The second starts from the beginning, so it is behind until it has ended.
    assert "cc" in "".join(log) and sorted(log) == [*"aaaabbcc"]
