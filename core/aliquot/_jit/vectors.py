"""Sixteen-lane vectors as values in Numba code.

A compiler will not keep a tile of accumulators in registers unless it is told to. These are
LLVM's portable vectors, which it lowers to one AVX-512 register, two of AVX2 or four of NEON.
`+ - * / & | ^ >> <= ==` work lane by lane, on two vectors of one type.

`load` and `store` count elements from a pointer, or from the start of a C-ordered array, and
check no bounds.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 16

_FEATURES = cpu_target.target_context.codegen().magic_tuple()[2].split(",")
TILE_ROWS, TILE_PANELS = (8, 2) if "+avx512bw" in _FEATURES else (4, 1)
"""As many accumulators as hide a multiplication's latency, and still fit the registers."""

REGISTER_BYTES = 64 if "+avx512bw" in _FEATURES else 32

_INT = ir.IntType(32)


class _Vector(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        self.is_float = isinstance(dtype, types.Float)
        super().__init__(f"Vector({dtype})")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: _Vector) -> None:
        lane = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(lane, LANES))


def instruction(result: Callable[..., Any]) -> Callable[[Callable[..., Any]], Any]:
    """Turn `emit(context, builder, signature, *values)` into a function for compiled code.

    `result` gives the type of its result from the types of its arguments.
    """

    def define(emit: Callable[..., Any]) -> Any:
        def typed(*given: Any) -> Any:
            return result(*given)(*given), lambda c, b, s, values: emit(c, b, s, *values)

        # Numba reads the number of arguments off the function's signature.
        by_arity: list[Callable[..., Any]] = [
            lambda _, a: typed(a),
            lambda _, a, b: typed(a, b),
            lambda _, a, b, c: typed(a, b, c),
            lambda _, a, b, c, d: typed(a, b, c, d),
        ]
        return intrinsic(by_arity[result.__code__.co_argcount - 1])

    return define


def shuffle(builder: Any, vector: Any, lanes: Any) -> Any:
    mask = ir.Constant(ir.VectorType(_INT, len(lanes)), list(lanes))
    return builder.shuffle_vector(vector, vector, mask)


def _splat(builder: Any, scalar: Any) -> Any:
    empty = ir.Constant(ir.VectorType(scalar.type, LANES), ir.Undefined)
    return shuffle(builder, builder.insert_element(empty, scalar, _INT(0)), [0] * LANES)


def _call(builder: Any, name: str, *values: Any, fastmath: tuple[str, ...] = ()) -> Any:
    kind = ir.FunctionType(values[0].type, [value.type for value in values])
    is_vector = isinstance(kind.return_type, ir.VectorType)
    suffix = (kind.return_type.element if is_vector else kind.return_type).intrinsic_name
    suffix = f"v{kind.return_type.count}{suffix}" if is_vector else suffix
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.{suffix}")
    return builder.call(function, values, fastmath=fastmath)


def element_address(
    context: Any, builder: Any, kind: Any, array: Any, at: Any, pointee: Any
) -> Any:
    is_pointer = isinstance(kind, types.CPointer)
    data = array if is_pointer else context.make_array(kind)(context, builder, array).data
    if at.type.width < 32:  # a code, which LLVM would take for a signed number
        at = builder.zext(at, ir.IntType(64))
    return builder.bitcast(builder.gep(data, [at]), pointee.as_pointer())


def _minimum(builder: Any, vector: _Vector, a: Any, b: Any) -> Any:
    # Not a select, which LLVM joins with a store into a masked store: very slow on AMD.
    if vector.is_float:
        return _call(builder, "minnum", a, b, fastmath=("nnan", "nsz"))
    return _call(builder, "smin" if vector.dtype.signed else "umin", a, b)


def extremes(builder: Any, a: Any, b: Any) -> list[Any]:
    """Return the lesser and the greater of each pair of lanes, which are signed and not NaN."""
    if isinstance(a.type.element, ir.IntType):
        lesser = _call(builder, "smin", a, b)
        if REGISTER_BYTES == 64:  # Intel has one port for a maximum, and two for `a ^ b ^ c`
            return [lesser, builder.xor(builder.xor(a, lesser), b)]
        return [lesser, _call(builder, "smax", a, b)]
    return [_call(builder, name, a, b, fastmath=("nnan", "nsz")) for name in ("minnum", "maxnum")]


def _fold(builder: Any, vector: Any, combine: Callable[[Any, Any], Any]) -> Any:
    while (count := vector.type.count) > 1:
        halves = range(count // 2), range(count // 2, count)
        vector = combine(*(shuffle(builder, vector, half) for half in halves))
    return builder.extract_element(vector, _INT(0))


@instruction(lambda array, at: _Vector(array.dtype))
def load(context: Any, builder: Any, signature: Any, array: Any, at: Any) -> Any:
    """Return the sixteen elements that start at `at`."""
    vector = context.get_value_type(signature.return_type)
    return builder.load(
        element_address(context, builder, signature.args[0], array, at, vector), align=1
    )


@instruction(lambda array, at: array.dtype)
def item(context: Any, builder: Any, signature: Any, array: Any, at: Any) -> Any:
    """Return the one element at `at`, without Numba's test for a negative index."""
    lane = context.get_value_type(signature.return_type)
    return builder.load(element_address(context, builder, signature.args[0], array, at, lane))


@instruction(lambda array, at, value: types.none)
def put(context: Any, builder: Any, signature: Any, array: Any, at: Any, value: Any) -> Any:
    """Write one element at `at`, converted to the array's type."""
    value = context.cast(builder, value, signature.args[2], signature.args[0].dtype)
    builder.store(
        value, element_address(context, builder, signature.args[0], array, at, value.type)
    )
    return context.get_dummy_value()


@instruction(lambda array, at, vector: types.none)
def store(context: Any, builder: Any, signature: Any, array: Any, at: Any, vector: Any) -> Any:
    """Write a vector's bytes at element `at`."""
    address = element_address(context, builder, signature.args[0], array, at, vector.type)
    builder.store(vector, address, align=1)
    return context.get_dummy_value()


@instruction(lambda array, places, at: _Vector(array.dtype))
def gather(context: Any, builder: Any, signature: Any, array: Any, places: Any, at: Any) -> Any:
    """Return the elements at the sixteen `places` that start at `at`."""
    vector = ir.Constant(context.get_value_type(signature.return_type), ir.Undefined)
    array_type, places_type, _ = signature.args
    place_type = context.get_value_type(places_type.dtype)
    first = element_address(context, builder, places_type, places, at, place_type)
    for lane in range(LANES):
        place = builder.load(builder.gep(first, [_INT(lane)]))
        address = element_address(context, builder, array_type, array, place, vector.type.element)
        vector = builder.insert_element(vector, builder.load(address), _INT(lane))
    return vector


def _permute(builder: Any, words: Any, places: Any) -> Any:
    if "+avx2" in _FEATURES:  # LLVM does not find this instruction by itself
        kind = ir.FunctionType(words.type, [words.type, places.type])
        permute = cgutils.get_or_insert_function(builder.module, kind, "llvm.x86.avx2.permd")
        return builder.call(permute, [words, places])
    permuted = ir.Constant(words.type, ir.Undefined)
    for lane in map(_INT, range(8)):
        word = builder.extract_element(words, builder.extract_element(places, lane))
        permuted = builder.insert_element(permuted, word, lane)
    return permuted


@instruction(lambda source, order, target, other_target: types.none)
def permute_eight(
    context: Any, builder: Any, signature: Any, source: Any, order: Any, *targets: Any
) -> Any:
    """Copy eight 4-byte words to two places, in the `order` of eight int32. All are pointers."""
    vector = ir.VectorType(_INT, 8)
    words, places = (
        builder.load(builder.bitcast(pointer, vector.as_pointer()), align=1)
        for pointer in (source, order)
    )
    permuted = _permute(builder, words, places)
    for target in targets:
        builder.store(permuted, builder.bitcast(target, vector.as_pointer()), align=1)
    return context.get_dummy_value()


@instruction(lambda target, real, imaginary: types.none)
def store_complex(context: Any, builder: Any, signature: Any, target: Any, *parts: Any) -> Any:
    """Write two vectors of float64 to a pointer, as sixteen complex numbers."""
    lanes = [lane + LANES * part for lane in range(LANES) for part in range(2)]
    joined = builder.shuffle_vector(*parts, ir.Constant(ir.VectorType(_INT, 2 * LANES), lanes))
    builder.store(joined, builder.bitcast(target, joined.type.as_pointer()), align=1)
    return context.get_dummy_value()


@instruction(lambda target, source: types.none)
def add_complex(context: Any, builder: Any, signature: Any, target: Any, source: Any) -> Any:
    """Add the complex number at one pointer to that at another, in one instruction."""
    pair = ir.VectorType(ir.DoubleType(), 2).as_pointer()
    target, source = (builder.bitcast(pointer, pair) for pointer in (target, source))
    both = builder.fadd(builder.load(target, align=8), builder.load(source, align=8))
    builder.store(both, target, align=8)
    return context.get_dummy_value()


@instruction(lambda array, at: types.none)
def prefetch(context: Any, builder: Any, signature: Any, array: Any, at: Any) -> Any:
    """Start reading the cache line of element `at`."""
    address = element_address(context, builder, signature.args[0], array, at, ir.IntType(8))
    kind = ir.FunctionType(ir.VoidType(), [address.type, _INT, _INT, _INT])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(function, [address, _INT(0), _INT(2), _INT(1)])
    return context.get_dummy_value()


@instruction(lambda scalar: _Vector(types.unliteral(scalar)))
def splat(context: Any, builder: Any, signature: Any, scalar: Any) -> Any:
    """Return `scalar` in every lane."""
    return _splat(builder, scalar)


@instruction(lambda first: _Vector(types.unliteral(first)))
def counting(context: Any, builder: Any, signature: Any, first: Any) -> Any:
    """Return the integers `first`, `first + 1` and so on."""
    steps = ir.Constant(ir.VectorType(first.type, LANES), list(range(LANES)))
    return builder.add(_splat(builder, first), steps)


@instruction(lambda vector, dtype: _Vector(dtype.instance_type))
def convert(context: Any, builder: Any, signature: Any, vector: Any, dtype: Any) -> Any:
    """Convert each lane's value; from float to integer, to the nearest, which must fit."""
    source, target = signature.args[0], signature.return_type
    result = context.get_value_type(target)
    wider = target.dtype.bitwidth > source.dtype.bitwidth
    if source.is_float and target.is_float:
        return (builder.fpext if wider else builder.fptrunc)(vector, result)
    if source.is_float:
        return builder.fptosi(_call(builder, "rint", vector), result)
    if target.is_float:
        return builder.sitofp(vector, result)
    extend = builder.sext if source.dtype.signed else builder.zext
    return (extend if wider else builder.trunc)(vector, result)


@instruction(lambda vector, dtype: _Vector(dtype.instance_type))
def view(context: Any, builder: Any, signature: Any, vector: Any, dtype: Any) -> Any:
    """Read each lane's bits as another type of the same size."""
    return builder.bitcast(vector, context.get_value_type(signature.return_type))


@instruction(lambda a, b, c: a)
def fma(context: Any, builder: Any, signature: Any, a: Any, b: Any, c: Any) -> Any:
    """Return `a * b + c` of vectors or of floats, fused where the processor can."""
    return _call(builder, "fmuladd", a, b, c)


def _add_products(builder: Any, sums: Any, a: Any, b: Any) -> Any:
    """Return `sums + a * b`. An int32 lane is read as two int16, whose products are both added."""
    if sums.type.element != _INT:
        return _call(builder, "fmuladd", a, b, sums)
    halves, wide = (ir.VectorType(ir.IntType(bits), 2 * LANES) for bits in (16, 32))
    products = builder.mul(*(builder.sext(builder.bitcast(v, halves), wide) for v in (a, b)))
    pairs = builder.add(*(shuffle(builder, products, range(i, 2 * LANES, 2)) for i in (0, 1)))
    return builder.add(sums, pairs)


@instruction(lambda sums, a, b: sums)
def add_products(context: Any, builder: Any, signature: Any, sums: Any, a: Any, b: Any) -> Any:
    """See `_add_products`."""
    return _add_products(builder, sums, a, b)


@instruction(lambda block, panels, out, place: types.none)
def multiply_tile(
    context: Any, builder: Any, signature: Any, block: Any, panels: Any, out: Any, place: Any
) -> Any:
    """Multiply `TILE_ROWS` rows by `TILE_PANELS` panels of sixteen points, in registers.

    A term is a float32, or two int16 in an int32. `block` is `[row, term]`, `panels` is
    `[panel, term, point]`, `out` is `[row, point of the tile]`, and `place` is the tile's first
    row, its first panel, and its first row in `out`.
    """
    lane, index = (context.get_value_type(t) for t in (signature.args[0].dtype, types.intp))
    vector = ir.VectorType(lane, LANES)
    first_row, first_panel, out_row = cgutils.unpack_tuple(builder, place)
    shape = context.make_array(signature.args[0])(context, builder, block).shape
    terms = builder.extract_value(shape, 1)

    def pointer(argument: int, array: Any, first: Any, step: int, stride: Any, kind: Any) -> Any:
        start = element_address(context, builder, signature.args[argument], array, index(0), kind)
        return builder.gep(start, [builder.mul(builder.add(first, index(step)), stride)])

    rows = [pointer(0, block, first_row, r, terms, lane) for r in range(TILE_ROWS)]
    points = [pointer(1, panels, first_panel, p, terms, vector) for p in range(TILE_PANELS)]
    sums = [[cgutils.alloca_once_value(builder, vector(None)) for _ in points] for _ in rows]
    with cgutils.for_range(builder, terms) as loop:
        columns = [builder.load(builder.gep(at, [loop.index]), align=1) for at in points]
        for row, slots in zip(rows, sums, strict=True):
            term = _splat(builder, builder.load(builder.gep(row, [loop.index])))
            for column, slot in zip(columns, slots, strict=True):
                builder.store(_add_products(builder, builder.load(slot), column, term), slot)
    for r, slots in enumerate(sums):
        at = pointer(2, out, out_row, r, index(TILE_PANELS), vector)
        for p, slot in enumerate(slots):
            builder.store(builder.load(slot), builder.gep(at, [index(p)]), align=1)
    return context.get_dummy_value()


@instruction(lambda source, at, target, to: types.none)
def transpose_tile(context: Any, builder: Any, signature: Any, *arguments: Any) -> Any:
    """Copy 8 x 8 elements, rows as columns. `at` and `to` are a start, and the step to a row."""
    vector = ir.VectorType(context.get_value_type(signature.args[0].dtype), 8)

    def rows_of(which: int) -> list[Any]:
        kind, (array, place) = signature.args[which], arguments[which : which + 2]
        at, width = cgutils.unpack_tuple(builder, place)
        starts = (builder.add(at, builder.mul(width, width.type(row))) for row in range(8))
        return [element_address(context, builder, kind, array, start, vector) for start in starts]

    rows = [builder.load(address, align=1) for address in rows_of(0)]
    for bit in 1, 2, 4:  # swap this bit of an element's row with that of its column
        masks = [[(j & ~bit | half) + 8 * bool(j & bit) for j in range(8)] for half in (0, bit)]
        low, high = (ir.Constant(ir.VectorType(_INT, 8), mask) for mask in masks)
        pairs = [(rows[i & ~bit], rows[i | bit], high if i & bit else low) for i in range(8)]
        rows = [builder.shuffle_vector(*pair) for pair in pairs]
    for row, address in zip(rows, rows_of(2), strict=True):
        builder.store(row, address, align=1)
    return context.get_dummy_value()


@instruction(lambda a, b: a)
def minimum(context: Any, builder: Any, signature: Any, a: Any, b: Any) -> Any:
    """Return the lesser of each pair of lanes."""
    return _minimum(builder, signature.args[0], a, b)


@instruction(lambda a, b: a)
def maximum(context: Any, builder: Any, signature: Any, a: Any, b: Any) -> Any:
    """Return the greater of each pair of lanes, which are floats and not NaN."""
    return _call(builder, "maxnum", a, b, fastmath=("nnan", "nsz"))


@instruction(lambda vector: vector)
def absolute(context: Any, builder: Any, signature: Any, vector: Any) -> Any:
    """Return each float without its sign."""
    return _call(builder, "fabs", vector)


@instruction(lambda vector: vector)
def sqrt(context: Any, builder: Any, signature: Any, vector: Any) -> Any:
    """Return each lane's square root."""
    return _call(builder, "sqrt", vector)


@instruction(lambda vector: vector)
def floor(context: Any, builder: Any, signature: Any, vector: Any) -> Any:
    """Round each lane down."""
    return _call(builder, "floor", vector)


@instruction(lambda scalar, dtype: dtype.instance_type)
def view_scalar(context: Any, builder: Any, signature: Any, scalar: Any, dtype: Any) -> Any:
    """Read a number's bits as another type of the same size."""
    return builder.bitcast(scalar, context.get_value_type(signature.return_type))


@instruction(lambda bits, a, b: a)
def where(context: Any, builder: Any, signature: Any, bits: Any, a: Any, b: Any) -> Any:
    """Return `a` in the lanes whose bits are set, as by a comparison, and `b` in the others."""
    mask = builder.trunc(bits, ir.IntType(LANES))
    return builder.select(builder.bitcast(mask, ir.VectorType(ir.IntType(1), LANES)), a, b)


@instruction(lambda vector: vector.dtype)
def least(context: Any, builder: Any, signature: Any, vector: Any) -> Any:
    """Return the least lane."""
    return _fold(builder, vector, lambda a, b: _minimum(builder, signature.args[0], a, b))


@instruction(lambda vector: vector.dtype)
def greatest(context: Any, builder: Any, signature: Any, vector: Any) -> Any:
    """Return the greatest lane of floats that are not NaN."""
    return _fold(builder, vector, lambda a, b: extremes(builder, a, b)[1])


@instruction(lambda vector: vector.dtype)
def total(context: Any, builder: Any, signature: Any, vector: Any) -> Any:
    """Return the sum of the lanes, added in a fixed order."""
    return _fold(builder, vector, builder.fadd if signature.args[0].is_float else builder.add)


@instruction(lambda bits: types.int64)
def lowest_bit(context: Any, builder: Any, signature: Any, bits: Any) -> Any:
    """Return the position of the lowest set bit of an int64, such as a comparison gives."""
    return builder.cttz(bits, cgutils.false_bit)


@instruction(lambda a, b: types.uint64)
def high_product(context: Any, builder: Any, signature: Any, a: Any, b: Any) -> Any:
    """Return the high half of the product of two uint64."""
    wide = ir.IntType(128)
    product = builder.mul(builder.zext(a, wide), builder.zext(b, wide))
    return builder.trunc(builder.lshr(product, wide(64)), a.type)


@instruction(lambda bits: bits)
def count_bits(context: Any, builder: Any, signature: Any, bits: Any) -> Any:
    """Return the number of set bits of an integer."""
    return builder.ctpop(bits)


@instruction(lambda vector: vector)
def count_bits_by_byte(context: Any, builder: Any, signature: Any, vector: Any) -> Any:
    """Replace each byte by its number of set bits, which is quicker to find than a lane's."""
    octets = ir.VectorType(ir.IntType(8), LANES * signature.args[0].dtype.bitwidth // 8)
    return builder.bitcast(_call(builder, "ctpop", builder.bitcast(vector, octets)), vector.type)


@instruction(lambda array: types.intp)
def to_line(context: Any, builder: Any, signature: Any, array: Any) -> Any:
    """Return the first of an array's 4-byte elements to start a cache line.

    A load that straddles two lines costs double, and arrays are aligned to 32 bytes at best.
    """
    index = context.get_value_type(types.intp)
    address = builder.ptrtoint(
        context.make_array(signature.args[0])(context, builder, array).data, index
    )
    return builder.lshr(builder.and_(builder.neg(address), index(63)), index(2))


def _operator(symbol: Any, emit: Callable[..., Any], result: Any = None) -> None:
    """Give two vectors of one type an operator, whose result is by default of that type too."""

    def result_type(a: Any, b: Any) -> Any:
        return (result or a) if isinstance(a, _Vector) and a == b else None

    type_callable(symbol)(lambda context: result_type)
    lower_builtin(symbol, _Vector, _Vector)(lambda _, b, s, values: emit(b, s.args[0], *values))


def _lanewise(on_integers: str, on_floats: str = "") -> Callable[..., Any]:
    return lambda builder, vector, a, b: getattr(
        builder, on_floats if vector.is_float else on_integers
    )(a, b)


def _comparison(symbol: str) -> Callable[..., Any]:
    """A comparison gives an integer, whose bit `i` says whether it holds in lane `i`."""

    def emit(builder: Any, vector: _Vector, a: Any, b: Any) -> Any:
        if vector.is_float:
            compare = builder.fcmp_ordered
        else:
            compare = builder.icmp_signed if vector.dtype.signed else builder.icmp_unsigned
        bits = builder.bitcast(compare(symbol, a, b), ir.IntType(LANES))
        return builder.zext(bits, ir.IntType(64))

    return emit


for _symbol in operator.add, operator.iadd:
    _operator(_symbol, _lanewise("add", "fadd"))
for _symbol in operator.mul, operator.imul:
    _operator(_symbol, _lanewise("mul", "fmul"))
for _symbol in operator.truediv, operator.itruediv:
    _operator(_symbol, _lanewise("", "fdiv"))
_operator(operator.sub, _lanewise("sub", "fsub"))
_operator(operator.and_, _lanewise("and_"))
_operator(operator.or_, _lanewise("or_"))
_operator(operator.xor, _lanewise("xor"))
_operator(operator.lshift, _lanewise("shl"))
_operator(operator.rshift, _lanewise("lshr"))
_operator(operator.le, _comparison("<="), types.int64)
_operator(operator.eq, _comparison("=="), types.int64)
