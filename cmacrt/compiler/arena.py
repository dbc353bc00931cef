"""State laid out in one array of bytes, with the same named fields in Python and in compiled code.

>>> class Filter(Block):
...     gain: Fixed[float]
...     ticks: int
...     state: Vector[np.float64]
>>> block = Filter.plan(gain=0.5, state=3).build()
>>> block.state += 2
>>> Filter(block.arena).state
array([2., 2., 2.])

A block starts with its header: its scalars, and the offset and shape of each array and inner block. The arrays and
inner blocks follow, in the order declared, each on a cache line of its own. Offsets count from the block's start, so a
copy of the bytes works at any address.
"""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, NamedTuple, Self, TypeVar, get_args, get_type_hints

import numpy as np
from numpy.typing import NDArray

from cmacrt.compiler.block_type import WORD, BlockType, register_block
from cmacrt.errors import InputError

LINE = 64  # bytes
ANY_VALUE = (-math.inf, math.inf)  # as a field's limits: it may hold infinity or NaN
_HUGE_PAGE = 2**21

_T = TypeVar("_T")
_Number = TypeVar("_Number", bound=np.generic)

Fixed = Annotated[_T, "fixed"]  # Derived from the config: rebuilt on loading, never trusted from a file.
_Array = np.ndarray[Any, np.dtype[_Number]]  # `_parse_member` reads its arguments, and NDArray's differ between numpys.
Vector = Annotated[_Array[_Number], 1]
Matrix = Annotated[_Array[_Number], 2]
Cube = Annotated[_Array[_Number], 3]
Bytes = NDArray[np.uint8]


class _Member(NamedTuple):
    word: int  # index in the header of its value, or of its offset and then its shape
    kind: Any  # a dtype, or a Block class
    ndim: int
    fixed: bool

    @property
    def is_block(self) -> bool:
        return isinstance(self.kind, type)


class Field(NamedTuple):
    """A scalar or an array, and its bytes in the arena."""

    name: str  # dotted, through inner blocks
    start: int
    stop: int
    dtype: np.dtype
    shape: tuple[int, ...]
    fixed: bool
    limits: tuple[float, float] | None = None

    def view(self, arena: Bytes) -> NDArray[Any]:
        return arena[self.start : self.stop].view(self.dtype).reshape(self.shape)


class Block:
    """Subclass it with annotated fields. `Subclass(arena)` views an arena, in Python and in a kernel alike.

    In a kernel it also takes an address or a pointer. `arena`, `limits`, `plan` and `span` cannot name a field.
    """

    _members: ClassVar[dict[str, _Member]]
    _header_words: ClassVar[int]
    _numba_type_: ClassVar[BlockType]
    arena: Bytes
    _header: NDArray[np.int64]

    def __init_subclass__(cls) -> None:
        cls._members, word = {}, 1  # The first word is the block's size in bytes.
        for name, hint in get_type_hints(cls, include_extras=True).items():
            if name not in Block.__annotations__:
                cls._members[name] = member = _parse_member(word, hint)
                word += 1 + member.ndim
                if not member.is_block and member.ndim == 0:
                    setattr(cls, name, _make_scalar_property(member))
        cls._header_words = word
        cls._numba_type_ = register_block(cls)

    def __init__(self, arena: Any) -> None:
        header = arena[: self._header_words * WORD].view(np.int64)
        words = header.data.cast("B")
        vars(self).update(arena=arena, _header=header, _words={"i": words.cast("q"), "f": words.cast("d")})
        for name, member in self._members.items():
            if member.is_block:
                vars(self)[name] = member.kind(arena[slice(*self.span(name))])
            elif member.ndim:
                vars(self)[name] = self._get_field(name).view(arena)

    @classmethod
    def plan(cls, **values: Any) -> Plan[Self]:
        """Lay a block out. A scalar takes a value (or is 0), an array a shape or an ndarray, an inner block a plan."""
        return Plan(cls, values)

    def limits(self) -> dict[str, tuple[float, float]]:
        """Field name -> the (low, high) that a loaded file must respect, or ANY_VALUE. List every array index here.

        A stored float that is not listed must be finite. Limits may depend on shapes and `Fixed` fields only.
        """
        return {}

    def span(self, name: str) -> tuple[int, int]:
        """The start and stop, in this block's bytes, of a field or an inner block. Dots lead into inner blocks."""
        name, _, rest = name.partition(".")
        member = self._members[name]
        if not member.is_block:
            return self._get_field(name)[1:3]
        offset = int(self._header[member.word])
        start, stop = (
            getattr(self, name).span(rest) if rest else (0, int(self.arena[offset : offset + WORD].view("i8")[0]))
        )
        return offset + start, offset + stop

    def _get_field(self, name: str) -> Field:
        word, dtype, ndim, fixed = self._members[name]
        start, *shape = self._header[word : word + 1 + ndim].tolist() if ndim else [word * WORD]
        return Field(name, start, start + math.prod(shape) * dtype.itemsize, dtype, tuple(shape), fixed)

    def __setattr__(self, name: str, value: Any) -> None:
        if self._members[name].ndim:
            vars(self)[name][...] = value
        else:
            getattr(type(self), name).fset(self, value)

    def __reduce__(self) -> tuple[Any, ...]:
        return copy_block, (type(self), self.arena)


@dataclass(frozen=True)
class Plan[B: Block]:
    """A block's shapes and initial values, before any memory is allocated."""

    block: type[B]
    values: dict[str, Any]

    @property
    def nbytes(self) -> int:
        return self._compute_header()[0]

    def build(self) -> B:
        arena = allocate_arena(self.nbytes)
        self._initialize(arena)
        return self.block(arena)

    def _compute_header(self) -> list[int]:
        if unknown := self.values.keys() - self.block._members.keys():
            raise TypeError(f"{self.block.__name__} has no field {', '.join(sorted(unknown))}")
        header = [0] * self.block._header_words
        end = round_up(len(header) * WORD, LINE)
        for name, member in self.block._members.items():
            if member.is_block:
                header[member.word] = end
                end += self.values[name].nbytes
            elif member.ndim:
                value = self.values[name]
                shape = value.shape if isinstance(value, np.ndarray) else [int(size) for size in np.atleast_1d(value)]
                if len(shape) != member.ndim or min(shape) < 0:
                    raise TypeError(f"{self.block.__name__}.{name} has {member.ndim} axes, so no shape {shape}")
                header[member.word : member.word + 1 + member.ndim] = end, *shape
                end += round_up(math.prod(shape) * member.kind.itemsize, LINE)
        return [end, *header[1:]]

    def _initialize(self, arena: Bytes) -> None:
        header = self._compute_header()
        arena[: len(header) * WORD].view(np.int64)[:] = header
        for name, member in self.block._members.items():
            if member.is_block:
                self.values[name]._initialize(arena[header[member.word] :])
        block = self.block(arena)
        for name, value in self.values.items():
            member = self.block._members[name]
            if not member.is_block and (member.ndim == 0 or isinstance(value, np.ndarray)):
                setattr(block, name, value)


def round_up(count: int, unit: int) -> int:
    return -(-count // unit) * unit


def allocate_arena(nbytes: int) -> Bytes:
    """Zeroed, aligned bytes whose every page has been touched."""
    # Numpy asks the system for huge pages from 4 MiB up; they avoid most of a large table's TLB misses.
    alignment, padding = (_HUGE_PAGE, 2 * _HUGE_PAGE) if nbytes >= _HUGE_PAGE // 2 else (LINE, LINE)
    too_large = InputError(f"this takes {nbytes / 2**20:,.0f} MiB, more than this machine can spare: use fewer rows")
    if nbytes > 0.8 * os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"):
        raise too_large  # The system might grant it, and kill the process when it is touched.
    try:
        raw = np.empty(nbytes + padding, np.uint8)
    except MemoryError:
        raise too_large from None
    arena = raw[-raw.ctypes.data % alignment :][:nbytes]
    arena.fill(0)
    return arena


def copy_block[B: Block](block: type[B], arena: Bytes) -> B:
    """A block over its own copy of `arena`."""
    copy = allocate_arena(arena.size)
    copy[:] = arena
    return block(copy)


def list_fields(block: Block) -> Iterator[Field]:
    """Every scalar and array of a block and of its inner blocks, in the order declared."""
    limits = block.limits()
    for name, member in block._members.items():
        if not member.is_block:
            yield block._get_field(name)._replace(limits=limits.get(name))
            continue
        offset = block.span(name)[0]
        for inner, start, stop, dtype, shape, fixed, inner_limits in list_fields(getattr(block, name)):
            yield Field(
                f"{name}.{inner}", offset + start, offset + stop, dtype, shape, fixed or member.fixed, inner_limits
            )


def _parse_member(word: int, hint: Any) -> _Member:
    kind, *markers = get_args(hint) or (hint,)
    ndim = next((marker for marker in markers if isinstance(marker, int)), 0)
    if ndim:
        kind = np.dtype(get_args(get_args(kind)[1])[0])
    elif not issubclass(kind, Block):
        kind = np.dtype({int: np.int64, float: np.float64}[kind])
    return _Member(word, kind, ndim, "fixed" in markers)


def _make_scalar_property(member: _Member) -> property:
    word, kind = member.word, member.kind.kind
    convert = int if kind == "i" else float

    def write(block: Any, value: Any) -> None:
        block._words[kind][word] = convert(value)

    return property(lambda block: block._words[kind][word], write)
