"""Where a long-running command's log goes."""

import logging


def log_to_stderr() -> None:
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s")
    for name in ("graphtide", "graphtide_workers"):
        logging.getLogger(name).setLevel(logging.INFO)
    # These log every retry of an outage, which the routers and shards report once. A fatal error is raised.
    for name in ("aiokafka", "faust", "mode", "graphtide_workers.kafka.faust_driver"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
