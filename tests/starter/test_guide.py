"""The commands of docs/own-data.md work, in their order, on a file such as it describes."""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd

GUIDE = (Path(__file__).parents[2] / "docs" / "own-data.md").read_text(encoding="utf-8")


def blocks(language):
    return re.findall(rf"^```(?:{language})\n(.*?)^```", GUIDE, re.DOTALL | re.MULTILINE)


def customers(count):
    generator = np.random.default_rng(0)
    months = generator.integers(1, 72, count)
    bill = generator.uniform(20, 110, count).round(2)
    plan = generator.choice(["monthly", "yearly"], count)
    risk = bill / 20 - months / 12 + 2 * (plan == "monthly") + generator.logistic(size=count) / 2
    return pd.DataFrame(
        {
            "customer_id": [f"C{1001 + index}" for index in range(count)],
            "months": months,
            "bill": np.where(np.arange(count) % 50 == 2, np.nan, bill),
            "plan": plan,
            "churned": np.where(risk > 2, "yes", "no"),
        }
    )


def test_the_guide_leads_from_a_file_to_a_report(command, tmp_path):
    table = customers(310)
    table[:300].to_csv(tmp_path / "customers.csv", index=False)
    table[300:].drop(columns="churned").to_csv(tmp_path / "new-customers.csv", index=False)
    assert (tmp_path / "customers.csv").read_text().startswith(blocks("csv")[0])
    lines = "".join(blocks("sh|shell|bash|console")).replace("\\\n", " ").splitlines()
    printed = ""
    for line in lines:
        words = shlex.split(line.removeprefix("$ "), comments=True)
        if words[:1] == ["harness"]:
            done = command(*words[1:])
            assert done.returncode == 0, f"{line}\n{done.stderr}"
            printed += done.stdout
    assert blocks("text")[0] in printed
    assert "Always answering" in (tmp_path / "reports/churn/report.md").read_text(encoding="utf-8")
    assert "customer_id,prediction,p(no),p(yes)\nC1301," in printed
