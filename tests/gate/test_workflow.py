import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
WORKFLOW = (ROOT / ".github/workflows/training.yml").read_text()


def test_the_manual_gives_the_workflow_that_this_repository_uses():
    [shown] = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/gate.md").read_text(), re.DOTALL)
    assert re.sub("SUITES: .*", "", shown) == re.sub("SUITES: .*", "", WORKFLOW)


def test_a_pull_requests_code_meets_no_write_token_and_no_self_hosted_runner():
    measure, comment = WORKFLOW.split("\n  comment:\n")
    assert "\non: pull_request\n" in measure and "\npermissions: {}\n" in measure
    assert not re.search(r": write|secrets\.|self-hosted", measure)
    assert not re.search(r"actions/checkout|\btox\b|self-hosted", comment)
