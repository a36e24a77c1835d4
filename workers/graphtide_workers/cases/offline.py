"""The cases of predictions that are not in Kafka, by the workers' own code and a temporary database."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager

import pyarrow as pa

from graphtide.cases.alerts import alerts_among
from graphtide.cases.encoding import encode_alerts
from graphtide.config.cases import CaseOptions
from graphtide.config.ontology import Ontology
from graphtide.store.case_filing import CaseFiling, Logged
from graphtide.store.cases import Cases
from graphtide.store.database import Database
from graphtide_schemas.codec import decode_alerts
from graphtide_schemas.errors import GraphtideError


@contextmanager
def cases_of(
    predictions: Iterable[pa.RecordBatch], options: CaseOptions, ontology: Ontology | None
) -> Iterator[Cases]:
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(Database(f"sqlite:///{folder}/cases.db")) as database,
    ):
        filing = CaseFiling(database, "", options)
        position = 0
        for batch in predictions:
            if ontology is None and options.min_risk < 1 and _has_risks(batch):
                raise GraphtideError(
                    "These predictions have risks, which only their ontology explains. Give --model."
                )
            if found := alerts_among(batch, None, options, ontology or Ontology()):
                alerts, _ = decode_alerts(encode_alerts(found))
                logged = [Logged(alert, position + place) for place, alert in alerts.items()]
                position += len(found)
                filing.file(logged, position)
        yield Cases(database, "")


def _has_risks(predictions: pa.RecordBatch) -> bool:
    risks = predictions["beliefs"].flatten().field("risk")
    return risks.null_count < len(risks)
