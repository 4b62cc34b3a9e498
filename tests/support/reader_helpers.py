"""Creating a single training file, and reading it through a competition."""

import io
import zipfile


def create_zip(members):
    """Return the bytes of a zip archive with the contents in `members`, by name."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def read_features(project, path, content, **settings):
    """Write `content` as the training file `path`, which may name an archive member, and return its features."""
    project.write_file(f"competition/{path.split('/')[0]}", content)
    defaults = {"train": path, "id": "id", "target": "y", "metric": "auc"}
    project.write_file("competition/competition.toml", defaults | settings)
    table = project.create_builder().competition.table
    return table.labeled_frame.select(table.features).to_polars().to_pandas()
