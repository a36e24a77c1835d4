"""Attributes of any sort as fixed-width numeric columns: the paper's gamma."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel, ConfigDict

from graphtide.config.ontology import Sort
from graphtide.tables.arrow import SEPARATOR, flattened, joined, to_numpy
from graphtide.tables.columns import MOST_DEVIATIONS, Units
from graphtide.tables.names import ABSENT, Vocabulary, digests
from graphtide_schemas.queries import Value

SORTS: tuple[Sort, ...] = ("number", "boolean", "text", "vector")
SPARE_COLUMNS = 8
MAX_CATEGORIES = 31
MAX_COLUMNS = 1024
_SKEWED = 1.5
_MAX_MAGNITUDE = 1e150  # its square is still finite


class Field(BaseModel):
    """One attribute that was seen in training."""

    model_config = ConfigDict(frozen=True)

    name: str
    sort: Sort
    center: tuple[float, ...]  # one for each column
    scale: tuple[float, ...]
    categories: tuple[str, ...] = ()  # a last column stands for every other text
    knee: float = (
        0.0  # of a number with a long tail, such as an amount: past this size, ratios are what matter
    )

    @property
    def width(self) -> int:
        return len(self.center)

    @property
    def column_names(self) -> list[str]:
        if self.sort == "text":
            return [*(f"{self.name}={text}" for text in self.categories), f"{self.name}:other"]
        return [f"{self.name}:{self.sort}[{position}]" for position in range(self.width)]

    def decode(self, columns: np.ndarray) -> Value:
        """The value that encoded columns, or a probability for each, stand for."""
        if self.sort == "text":
            return self.categories[int(columns[:-1].argmax())]
        if self.sort == "boolean":
            return bool(columns[0] > 0.5)
        values = (columns * np.array(self.scale) + self.center).tolist()
        return values if self.sort == "vector" else values[0]


class Encoded(NamedTuple):
    values: np.ndarray  # [rows, width], standardised; 0 where absent
    present: np.ndarray  # [rows, width]
    spare: np.ndarray  # [rows, SPARE_COLUMNS]: attributes without a field, hashed by name and text
    carries: np.ndarray  # [rows]: has any attribute
    unknown: np.ndarray  # [rows]: has one without a field


class _Lookup(NamedTuple):
    fields: dict[Sort, tuple[Vocabulary, np.ndarray, np.ndarray]]  # names, first columns, widths
    categories: Vocabulary
    category_columns: np.ndarray
    center: np.ndarray
    scale: np.ndarray


class Encoding(BaseModel):
    """A model's attribute columns. Further training may add fields, but changes none."""

    model_config = ConfigDict(frozen=True)

    fields: tuple[Field, ...] = ()

    @classmethod
    def fit(cls, attributes: pa.ListArray) -> "Encoding":
        """Fields for the attributes in a sample, narrow sorts and then common names first."""
        return cls().extended(attributes)

    def extended(self, attributes: pa.ListArray, least: int = 1) -> "Encoding":
        """With fields at the end for the attributes that it lacks and that occur at least so often."""
        fields = list(self.fields)
        width = self.width
        known = {(field.name, field.sort) for field in fields}
        for field in _fitted_fields(attributes.flatten(), known, least):
            if width + field.width <= MAX_COLUMNS:
                fields.append(field)
                width += field.width
        return Encoding(fields=tuple(fields))

    @cached_property
    def column_names(self) -> tuple[str, ...]:
        return tuple(name for field in self.fields for name in field.column_names)

    @cached_property
    def numbers(self) -> tuple[str, ...]:
        """The attributes that it knows as numbers, and not also as texts."""
        texts = {field.name for field in self.fields if field.sort == "text"}
        return tuple(
            field.name for field in self.fields if field.sort == "number" and field.name not in texts
        )

    @cached_property
    def units(self) -> Units:
        return tuple(unit for field in self.fields for unit in zip(field.center, field.scale, strict=True))

    @cached_property
    def width(self) -> int:
        return sum(field.width for field in self.fields)

    def spans(self) -> Iterator[tuple[Field, slice]]:
        first = 0
        for field in self.fields:
            yield field, slice(first, first + field.width)
            first += field.width

    @cached_property
    def _lookup(self) -> _Lookup:
        fields = {}
        for sort in SORTS:
            spans = [(field, span) for field, span in self.spans() if field.sort == sort]
            names = Vocabulary(tuple(field.name for field, _ in spans))
            # The last entries are what ABSENT indexes.
            firsts = np.array([span.start for _, span in spans] + [0])
            fields[sort] = names, firsts, np.array([field.width for field, _ in spans] + [0])
        categories = {
            field.name + SEPARATOR + text: span.start + position
            for field, span in self.spans()
            for position, text in enumerate(field.categories)
        }
        return _Lookup(
            fields,
            Vocabulary(tuple(categories)),
            np.array([*categories.values(), 0]),
            np.array([value for field in self.fields for value in field.center]),
            np.array([value for field in self.fields for value in field.scale]),
        )

    def encode(self, attributes: pa.ListArray) -> Encoded:
        offsets, flat = flattened(attributes)
        counts = offsets[1:] - offsets[:-1]
        shape = (len(attributes), self.width)
        spare = np.zeros((len(attributes), SPARE_COLUMNS), np.float32)
        encoded = Encoded(
            np.zeros(shape, np.float32), np.zeros(shape, bool), spare, counts > 0, np.zeros(len(counts), bool)
        )
        if len(flat):
            rows = np.repeat(np.arange(len(attributes)), counts)
            for sort in SORTS:
                values = flat.field(sort)
                if values.null_count < len(values):
                    chosen = values.is_valid()
                    names = flat.field("name").filter(chosen)
                    self._write(encoded, sort, rows[to_numpy(chosen)], names, values.filter(chosen))
        return encoded

    def _write(self, out: Encoded, sort: Sort, rows: np.ndarray, names: pa.Array, values: pa.Array) -> None:
        lookup = self._lookup
        known_names, firsts, widths = lookup.fields[sort]
        field = known_names.find(names)
        first = firsts[field]
        width = widths[field]
        out.unknown[rows[field == ABSENT]] = True
        if sort == "text":
            keys = joined(names, values)
            category = lookup.categories.find(keys)
            column = np.where(category == ABSENT, first + width - 1, lookup.category_columns[category])
            owner, position = _spread(width)
            out.present[rows[owner], first[owner] + position] = True
            out.values[rows[width > 0], column[width > 0]] = 1
            new = category == ABSENT
            np.add.at(out.spare, (rows[new], digests(keys.filter(new)) % SPARE_COLUMNS), 1)
            return
        lengths = to_numpy(pc.list_value_length(values)) if sort == "vector" else np.ones(len(values), int)
        numbers = to_numpy(values.flatten() if sort == "vector" else values).astype(np.float64)
        numbers = numbers.clip(-_MAX_MAGNITUDE, _MAX_MAGNITUDE)
        owner, position = _spread(lengths)
        fits = (lengths == width)[owner]
        row = rows[owner[fits]]
        column = first[owner[fits]] + position[fits]
        standard = (numbers[fits] - lookup.center[column]) / lookup.scale[column]
        out.values[row, column] = standard.clip(-MOST_DEVIATIONS, MOST_DEVIATIONS)
        out.present[row, column] = True
        if not fits.all():
            bucket = (digests(names)[owner[~fits]] + position[~fits]) % SPARE_COLUMNS
            np.add.at(out.spare, (rows[owner[~fits]], bucket), np.arcsinh(numbers[~fits]))


def _spread(lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For lists of these lengths, each element's list and its position in it."""
    owner = np.repeat(np.arange(len(lengths)), lengths)
    return owner, np.arange(len(owner)) - (np.cumsum(lengths) - lengths)[owner]


def commonest(values: pa.Array, limit: int) -> list:
    counts = pa.Table.from_struct_array(values.value_counts())
    return counts.sort_by([("counts", "descending"), ("values", "ascending")])["values"][:limit].to_pylist()


def _fitted_fields(flat: pa.StructArray, known: set[tuple[str, Sort]], least: int) -> Iterator[Field]:
    for sort in SORTS:
        chosen = flat.field(sort).is_valid()
        names = flat.field("name").filter(chosen)
        values = flat.field(sort).filter(chosen)
        for name in commonest(names, MAX_COLUMNS):
            if (name, sort) not in known and len(given := values.filter(pc.equal(names, name))) >= least:
                yield _fitted_field(name, sort, given)


def _fitted_field(name: str, sort: Sort, values: pa.Array) -> Field:
    if sort in ("boolean", "text"):
        categories = tuple(commonest(values, MAX_CATEGORIES)) if sort == "text" else ()
        width = len(categories) + 1
        return Field(name=name, sort=sort, center=(0.0,) * width, scale=(1.0,) * width, categories=categories)
    count = len(values)
    if sort == "vector":
        lengths = pc.list_value_length(values)
        values = values.filter(pc.equal(lengths, commonest(lengths, 1)[0]))
        count = len(values)
        values = values.flatten()
    numbers = to_numpy(values).astype(np.float64).clip(-_MAX_MAGNITUDE, _MAX_MAGNITUDE).reshape(count, -1)
    deviation = numbers.std(axis=0)
    center = numbers.mean(axis=0)
    scale = np.where(deviation > 0, deviation, 1.0)
    is_skewed = (
        sort == "number" and numbers.min() >= 0 and (((numbers - center) / scale) ** 3).mean() > _SKEWED
    )
    knee = float(np.quantile(numbers[numbers > 0], 0.01)) if is_skewed else 0.0
    return Field(name=name, sort=sort, center=tuple(center), scale=tuple(scale), knee=knee)
