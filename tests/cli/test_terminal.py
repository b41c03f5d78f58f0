"""The command's options, output and signals."""

import subprocess
import sys

import pytest
from typer.testing import CliRunner

from harness.cli.commands import app
from harness.errors import InputError

HUNG_UP = """
import os, signal, sys
from harness.cli import commands
signal.signal(signal.SIGHUP, getattr(signal, sys.argv[1]))
commands.app = lambda prog_name: os.kill(os.getpid(), signal.SIGHUP)
commands.main()
"""


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("init --builder a.py:f --builder b.py:f", "--builder: is given 2 times"),
        ("list wine --seeds=2 --seeds 3", "--seeds: is given 2 times"),
        ("compare a --base x --base y", "--base: is given 2 times"),
    ],
)
def test_an_option_of_one_value_is_refused_twice(arguments, message):
    with pytest.raises(InputError, match=message):
        CliRunner().invoke(app, arguments, catch_exceptions=False)


def test_an_option_of_several_values_may_be_repeated():
    arguments = "list wine --where optimizer=adam --where optimizer=sgd"
    assert CliRunner().invoke(app, arguments, catch_exceptions=False).exit_code == 0


def test_a_letter_that_the_terminal_lacks_is_escaped(command, tmp_path):
    (tmp_path / "s.toml").write_text(
        'task.data = "wine"\nmodels."網".layers = [{ type = "Dense", units = 3 }]\n'
        'matrix = { optimizer = "adam", learning_rate = 0.1, batch_size = 16, epochs = 1 }',
        encoding="utf-8",
    )
    assert command("list", "s.toml", PYTHONIOENCODING="cp1252").stdout.startswith("\\u7db2/adam")


@pytest.mark.parametrize(("before", "status"), [("SIG_DFL", 129), ("SIG_IGN", 0)])
def test_a_hang_up_ends_the_command_in_order_unless_it_is_ignored(before, status):
    assert subprocess.run([sys.executable, "-c", HUNG_UP, before], check=False).returncode == status
