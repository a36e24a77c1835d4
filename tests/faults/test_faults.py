from tests.faults.run import run_faults

SHORT_FORM = [
    "kill in a router's transaction",
    "kill in a snapshot",
    "zombie in a transaction",
    "join and leave",
    "broker crash",
    "publisher killed in a file",
    "poisoned events",
    "expired topics",
    "PostgreSQL restart",
    "model switch",
]


def test_exactly_once_through_faults(postgres, tmp_path):
    run_faults(
        postgres,
        tmp_path,
        seed=0,
        choose=lambda _, chance: chance.sample(SHORT_FORM, len(SHORT_FORM)),
        workers=2,
        shards=2,
        brokers=1,
    )
