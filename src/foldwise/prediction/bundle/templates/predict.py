"""Write predictions with the model in this directory: python predict.py INPUT OUTPUT"""

import os
import shutil
import sys
import tempfile
from pathlib import Path

if __name__ == "__main__":
    bundle_directory = Path(__file__).resolve().parent
    with tempfile.TemporaryDirectory() as scratch_directory:
        library_directory = bundle_directory / "lib"
        if not os.access(library_directory, os.W_OK):
            # numba loads its compiled kernels only from a writable directory.
            library_directory = Path(shutil.copytree(library_directory, f"{scratch_directory}/lib"))
            for path in [library_directory, *library_directory.rglob("*")]:
                path.chmod(0o700)
        sys.path.insert(0, str(library_directory))
        from foldwise.prediction.bundle.script import run_script

        run_script(bundle_directory)
