"""What a file was read as."""


def ids(events):
    return [[each["id"] for each in row] for row in events.slice()["participants"].to_pylist()]


def attributes(events):
    return [
        {each.pop("name"): next(value for value in each.values() if value is not None) for each in row}
        for row in events.slice()["attributes"].to_pylist()
    ]
