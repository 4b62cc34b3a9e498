"""Opening the files of a competition's train, extra and test partitions."""

from pathlib import Path

from foldwise.competition.column_plan import get_target_source_columns
from foldwise.competition.label_file import LabeledTableFile
from foldwise.competition.sample_rows import SampleRowsFile
from foldwise.competition.spec import CompetitionSpec
from foldwise.errors import FoldwiseError
from foldwise.readers.table_file import TableFile


def open_partition_files(
    spec: CompetitionSpec,
    partition: str,
    paths: dict[str, list[Path]],
    label_paths: list[Path],
    sample_path: Path | None,
) -> list[TableFile]:
    """Open the files of one partition.

    Args:
        spec: The competition's settings.
        partition: "train", "extra" or "test".
        paths: The paths of each partition.
        label_paths: The files that `spec.labels` names, which are joined to the training files.
        sample_path: The sample submission. If it is also the test file, its ids are the test rows.
    """
    if partition == "test":
        id_format = spec.submission.id_format
        if sample_path and paths["test"] == [sample_path] and (id_format or len(spec.id_columns) > 1):
            sample_file = TableFile(sample_path, spec.read.auxiliary_file_spec)
            return [SampleRowsFile(sample_file, _open_file(paths["train"][0], spec), spec.id_columns, id_format)]
        files = [open_unlabeled_file(path, spec) for path in paths["test"]]
        for file in files:
            if file.target_column:
                file.add_implicit_columns(_open_file(paths["train"][0], spec).column_names)
        return files
    files = [_open_file(path, spec) for path in paths[partition]]
    if partition != "train" or not label_paths:
        return files
    if len(label_paths) > 1:
        raise FoldwiseError(f"labels={spec.labels!r} matches {len(label_paths)} files, but must name one.")
    label_file = TableFile(label_paths[0], spec.read.auxiliary_file_spec)
    allowed_columns = _list_label_columns(spec, label_file)
    return [LabeledTableFile(file, label_file, spec.id_columns, allowed_columns) for file in files]


def open_unlabeled_file(path: Path, spec: CompetitionSpec) -> TableFile:
    """Open `path`, a file of rows to predict. Without an id, dropping an empty row would renumber the later ones."""
    file = _open_file(path, spec)
    file.keeps_blank_rows = not (spec.id_columns and all(map(file.find_column, spec.id_columns)))
    return file


def _open_file(path: Path, spec: CompetitionSpec) -> TableFile:
    return TableFile(path, spec.read, optional_columns=get_target_source_columns(spec))


def _list_label_columns(spec: CompetitionSpec, label_file: TableFile) -> set[str]:
    """Return the columns that `spec` names. Any other outcome in `label_file` would become a feature, and leak."""
    names = {*get_target_source_columns(spec), *spec.exclude, *spec.columns}
    names.update(spec.forecast.past if spec.forecast else [])
    names.update(filter(None, [spec.weight, spec.event, spec.query, spec.validation.column]))
    return names | {name for name in label_file.column_names if name in (spec.score_weight or "")}
