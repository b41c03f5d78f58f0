"""Giving saved results back the paths that were made public when they were saved."""

from contextlib import suppress
from pathlib import Path

from harness.data.loading import BUILT_IN
from harness.errors import InputError
from harness.public_paths import PublicPaths, is_hidden, texts_of, with_texts
from harness.results import Results
from harness.suite.fields import CODE_REFERENCE
from harness.suite.loading import LoadedSuite, load_suite
from harness.suite.schema import Suite

_REMEDY = "Name the suite with --suite FILE, or from Python with export(suite=...)."


def suite_as_run(
    results: Results, folder: Path | None, given: LoadedSuite | None
) -> tuple[Suite, Path]:
    """Returns the suite and its folder. Only paths are taken from the suite as it is today."""
    suite = results.suite
    if given:
        folder = given.folder
    elif folder and results.suite_file:
        with suppress(InputError):
            given = load_suite(folder / Path(results.suite_file).name)
    if given:
        named = PublicPaths(given.suite, given.folder).named
        paths = {public: path for path, public in named.items()}
        suite = with_texts(suite, lambda text: paths.get(text, text))
    texts = texts_of(suite)
    if hidden := next(filter(is_hidden, texts), None):
        raise InputError(f"the results do not say where {hidden} is. {_REMEDY}")
    if folder is None and (
        suite.task.data not in BUILT_IN
        or any(model.file for model in suite.models.values())
        or any(map(CODE_REFERENCE.fullmatch, texts))
    ):
        raise InputError(
            f"the results lie outside the project, and do not say where it is. {_REMEDY}"
        )
    return suite, folder or Path.cwd()
