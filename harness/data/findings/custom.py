"""The description of a custom task's data. It holds nothing that would rest on a guess."""

from harness.data.custom import CustomData
from harness.data.dataset import Split
from harness.data.splitting import is_drawn
from harness.results.records import DataSummary, Finding
from harness.suite.schema import Suite


def summarise_custom(suite: Suite, data: CustomData, split: Split) -> DataSummary:
    reloaded = data.reloaded and "validation" in data.parts
    return DataSummary(
        kind="custom",
        form=data.form,
        input_shapes=list(map(list, data.row_shapes)),
        rows={name: len(rows) for name, rows in split.parts.items() if len(rows)},
        classes=[],
        class_counts={},
        fixed_validation=not is_drawn(suite.task, data),
        from_loader=bool(reloaded),
        scale="none",
        target_scaled=False,
        credit="",
        findings=[
            *(Finding(text=text, serious=True) for text in data.doubts),
            *(Finding(text=text) for text in data.notes),
        ],
    )
