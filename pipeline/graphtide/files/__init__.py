"""Files and data frames as batches of events."""

from graphtide.files.event_file import EventFile
from graphtide.files.labels import read_labels, read_truth
from graphtide.files.reading import read_events, read_label_events
from graphtide.files.table import FileError
from graphtide.files.verdicts import read_verdicts

__all__ = [
    "EventFile",
    "FileError",
    "read_events",
    "read_label_events",
    "read_labels",
    "read_truth",
    "read_verdicts",
]
