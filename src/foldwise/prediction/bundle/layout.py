"""The paths within a bundle. This module imports no third-party library."""

SCRIPT_FILE = "predict.py"
NOTEBOOK_FILE = "inference.ipynb"
REQUIREMENTS_FILE = "requirements.txt"
LIBRARY_DIRECTORY = "lib"
MODEL_DIRECTORY = "model"

# These are within `MODEL_DIRECTORY`, which also holds copies of workspace files at their relative paths.
MANIFEST_FILE = "bundle.json"
PREDICTOR_FILE = "predictor.pickle"
UNUSED_MODULES_FILE = "unused_modules.txt"
USER_CODE_FILE = "code.pickle"
