"""`model NAME --set KEY=VALUE --as NEW`: writing a model that extends another."""

from foldwise.config import Settings
from foldwise.config.toml_files import format_toml, validate_name
from foldwise.engine.catalog import Catalog
from foldwise.errors import FoldwiseError
from foldwise.storage.atomic import write_text


def write_variant(catalog: Catalog, base_name: str, overrides: Settings, name: str) -> None:
    """Add to `catalog` the model `name`, which extends `base_name` with `overrides`.

    Nothing is written if the settings are invalid, or if `name` already has a different definition.
    """
    validate_name(name, "model")
    settings, directory = {"extends": base_name} | overrides, catalog.models.config_directory
    if name in catalog.names and not (catalog.is_model(name) and directory.read_settings(name) == settings):
        raise FoldwiseError(f"The name {name!r} is taken. Choose another, or edit its file.")
    catalog.validate_model(name, settings)
    if not catalog.is_model(name):
        write_text(directory.get_file_path(name), format_toml(settings))
