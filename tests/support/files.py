"""What a file was read as."""


def ids(events):
    return [[each["id"] for each in row] for row in events.slice()["participants"].to_pylist()]


def attributes(events):
    return [
        {each.pop("name"): next(value for value in each.values() if value is not None) for each in row}
        for row in events.slice()["attributes"].to_pylist()
    ]


def entities(events):
    rows = events.slice()["participants"].to_pylist()
    return [[f"{each['type']}:{each['id']}" for each in row] for row in rows]


def keywords(flags):
    """Flags of the command line, as `read_events` takes them."""
    given = {name[2:].replace("-", "_"): value for name, value in zip(flags[::2], flags[1::2], strict=True)}
    return given | {name: given[name].split(",") for name in {"names", "ignore"} & set(given)}
