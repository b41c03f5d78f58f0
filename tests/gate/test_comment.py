import re

from handmade import by_rate, made, reaches
from markdown_it import MarkdownIt

from harness.gate.comment import render_comparison
from harness.gate.verdict import compare


def page(base, head, name="main"):
    return render_comparison(compare({"made": base}, {"made": head}), name, "head")


def test_regressions_come_first_with_both_sides_figures():
    good, bad = [reaches(2)] * 27 + [reaches(None)] * 3, [reaches(2)] * 12 + [reaches(None)] * 18
    sides = {0.01: bad, 0.1: good, 1.0: good}, {0.01: good, 0.1: bad, 1.0: good}
    shown = page(*map(by_rate, sides))
    assert shown.startswith("## Training gate: ❌ 4 regressions")
    regressions, rest = shown.split("### Improvements")
    row = (
        "`net/adam/lr=0.1/bs=16` | converged | 27 of 30 | 12 of 30 | -50 points (15 lost, 0 gained)"
    )
    assert row in regressions
    assert "| val_accuracy | 0.950 | 0.500 | -0.225 (-0.310 to -0.140) | -0.010 |" in regressions
    assert "lr=0.01/" not in regressions
    assert "lr=1.0/" in rest.split("Identical")[1]


def test_an_inconclusive_verdict_says_how_many_seeds_would_do():
    shown = page(by_rate({0.01: [reaches(2)] * 2}), by_rate({0.01: [reaches(None)] * 2}))
    assert "❔ inconclusive" in shown
    assert re.search(r"About \d+ seeds a side would do", shown)


def test_users_words_stay_text():
    words = "<img src=x> [a](b) @team | `x`\n# big"
    layers = {"layers": [{"type": "Dense", "units": 3}]}
    check = [{"name": words, "min_converged": 0.5}]
    base = made(lambda cell, seed: reaches(2), models={words: layers}, check=check)
    head = made(lambda cell, seed: reaches(9), models={words: layers})
    html = MarkdownIt().enable("table").render(page(base, head, words))
    assert not re.search("<img|<a |<h1", html)
    assert "@team" in html
    assert "@team" not in re.sub("<code>.*?</code>", "", html)


def test_a_comparison_of_many_cells_fits_a_comment_and_keeps_its_regressions():
    models = {"é" * 150: {"layers": [{"type": "Dense", "units": 3}]}}
    matrix = {"learning_rate": [float(rate) for rate in range(1, 101)]}
    base = made(lambda cell, seed: reaches(2), matrix, models=models)
    head = made(lambda c, seed: reaches(9 if c.learning_rate == 77 else 2), matrix, models=models)
    shown = page(base, head)
    assert len(shown.encode()) < 65_536
    assert "lr=77.0/" in shown.split("### Regressions")[1].split("\n\n")[1]
    assert "more did not fit here" in shown
