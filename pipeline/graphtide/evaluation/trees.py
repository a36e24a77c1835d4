"""The boosted trees that stand in for a model built by hand."""

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor

LATEST_ROWS = 200_000


def boosted_trees(features: np.ndarray, values: np.ndarray, asked: np.ndarray, loss: str) -> np.ndarray:
    """Fits the latest rows and predicts `asked`. Features may be NaN."""
    features, values = features[-LATEST_ROWS:].astype(float), values[-LATEST_ROWS:]
    present = ~np.isnan(features).all(axis=0)
    trees = HistGradientBoostingRegressor(loss=loss, random_state=0).fit(features[:, present], values)
    return trees.predict(asked.astype(float)[:, present])
