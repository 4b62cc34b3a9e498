"""Read a CSV file with pandas and predict it with pickled models of one library: library_predict.py MODELS CSV"""

import pickle
import sys
from pathlib import Path

import numpy as np
import pandas as pd


def predict_rows(model: object, frame: pd.DataFrame) -> np.ndarray:
    if type(model).__module__.startswith("xgboost"):
        return model.inplace_predict(frame)
    return model.predict(frame)


if __name__ == "__main__":
    models = pickle.loads(Path(sys.argv[1]).read_bytes())
    rows = pd.read_csv(sys.argv[2]).drop(columns="id")
    print(np.mean([predict_rows(model, rows) for model in models], axis=0).mean())
