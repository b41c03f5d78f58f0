"""Finding the training table's columns in a further table."""

from collections.abc import Sequence

from harness.data.labels import listed
from harness.data.tables.files import RawTable
from harness.errors import InputError


def omitted(table: RawTable, names: Sequence[str]) -> list[str]:
    """Returns the columns that JSON Lines lacks, unless it lacks all and so is other data."""
    lacking = [name for name in names if table.omits_gaps and table.named(name) is None]
    return lacking if len(lacking) < len(names) else []


def matched(
    table: RawTable, wanted: Sequence[str], in_order: Sequence[str], header: bool
) -> dict[str, str]:
    """Returns each wanted column's name in `table`: by name, or with no header by position."""
    if header and table.header:
        found = {name: table.named(name) for name in in_order}
        if lacking := [name for name in wanted if found[name] is None]:
            raise InputError(f"lacks the column{'s' * (len(lacking) > 1)} {listed(lacking)}.")
        return {name: own for name, own in found.items() if own is not None}
    if len(table.columns) != len(in_order):
        raise InputError(
            f"has {len(table.columns)} columns, and the training data has {len(in_order)}. "
            "With no header, they must be the same, in the same order."
        )
    return dict(zip(in_order, table.columns, strict=True))
