"""What earlier releases stored, in today's formats. An upgraded model predicts exactly what it did."""

import numpy as np

Arrays = dict[str, np.ndarray]

# Format 2 has more history. These are the places in format 1 before which a new column comes.
_NODE_HISTORY = [32] * 8 + [35]
_PAIR_HISTORY = [9] * 5
_SOURCE_FEATURES = [32] * 8
_TARGET_FEATURES = _SOURCE_FEATURES + [60] * 4 + [68] * 9
_DRIVERS = [3, 3, 6, 6, 9, 9, 12, 12]
_EVIDENCE = [4] * 3


def state_from_1(arrays: Arrays) -> Arrays:
    """The new counts start from zero."""
    return arrays | {
        "nodes.history": np.insert(arrays["nodes.history"], _NODE_HISTORY, 0, axis=-1),
        "pairs.history": np.insert(arrays["pairs.history"], _PAIR_HISTORY, 0, axis=-1),
    }


def summaries_from_1(arrays: Arrays) -> Arrays:
    return arrays | {"history": np.insert(arrays["history"], _NODE_HISTORY, 0, axis=-1)}


def weights_from_1(arrays: Arrays, uses_history: bool) -> Arrays:
    """New inputs have no weight until the model is trained further."""
    upgraded = arrays | {
        "events.embedder.drivers": np.insert(arrays["events.embedder.drivers"], _DRIVERS, 0, axis=0),
        "events.calibration.knots": np.insert(arrays["events.calibration.knots"], _EVIDENCE, 0, axis=0),
        "events.calibration.floors": np.insert([4, 0, 4, 3, 2, 0, 2.5, 4, 3], _EVIDENCE, 0),
        "events.calibration.weights": np.insert([1, 0.2, 2, 3, 2, 1, 0.7, 0.2, 1], _EVIDENCE, 0),
    }
    for name, array in arrays.items():
        layer, _, part = name.partition(".features.")
        if name.startswith("events.") and part in ("weight", "mean", "scale"):
            places = _SOURCE_FEATURES if f"{layer}.bounds" in arrays else _TARGET_FEATURES
            upgraded[name] = np.insert(array, places, 0.5 * (part == "scale" and uses_history), axis=-1)
        elif name.startswith("events.") and name.endswith(".bounds"):
            upgraded[name] = np.insert(array, _SOURCE_FEATURES, 0, axis=-1)
    return upgraded
