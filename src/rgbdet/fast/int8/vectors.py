"""A SIMD vector of `LANES` floats for Numba kernels, whose own loops use half-width registers at best.

Vectors take +, -, * and /, with each other and with numbers. All matrices here are C-contiguous.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from rgbdet.ops.cpu_runtime import has_feature
from rgbdet.ops.indexed.register_tile import COLUMNS, ROWS, broadcast

LANES = COLUMNS
HAS_VNNI = has_feature("avx512vnni") or has_feature("avxvnni")
"""Whether one instruction multiplies bytes and adds them to 32-bit sums."""

_WORDS = 16 if has_feature("avx512bw") else 8  # of 32 bits, in a register
_FLOATS, _INTS = (ir.VectorType(kind, LANES) for kind in (ir.FloatType(), ir.IntType(32)))
# 2 ** x on [0, 1] to 1 part in 9,000, from the highest power down.
_EXP2_POLYNOMIAL = (0.07802452, 0.22606716, 0.69583356, 0.99992522)
# Powers of 2 within this stay clear of infinity, and of the slow subnormal numbers.
_MAX_EXPONENT = 60


class _VectorType(types.Type):
    pass


_VECTOR = _VectorType("Vector")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _FLOATS)


def _call(builder: Any, name: str, result: Any, *arguments: Any, **options: Any) -> Any:
    kind = ir.FunctionType(result, [each.type for each in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments, **options)


def _on_vectors(build: Callable[..., Any]) -> Callable[..., Any]:
    """A code generator that calls `build(builder, *vectors)`, with numbers broadcast to vectors."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vectors = [
            value
            if kind == _VECTOR
            else broadcast(builder, context.cast(builder, value, kind, types.float32))
            for kind, value in zip(signature.args, values, strict=True)
        ]
        return build(builder, *vectors)

    return generate


def _unary(build: Callable[..., Any], result: Any = _VECTOR) -> Any:
    return intrinsic(lambda _, a: (result(a), _on_vectors(build)))


def _binary(build: Callable[..., Any]) -> Any:
    return intrinsic(lambda _, a, b: (_VECTOR(a, b), _on_vectors(build)))


def _define_operator(function: Callable[..., Any], instruction: str) -> None:
    apply = _binary(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"]))
    overload(function)(lambda a, b: (lambda a, b: apply(a, b)) if _VECTOR in (a, b) else None)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


def _maximum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _minimum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


def _exp2(builder: Any, x: Any) -> Any:
    x = _minimum(builder, _maximum(builder, x, _FLOATS(-_MAX_EXPONENT)), _FLOATS(_MAX_EXPONENT))
    whole = _call(builder, f"llvm.floor.v{LANES}f32", _FLOATS, x)
    fraction, power = builder.fsub(x, whole), _FLOATS(_EXP2_POLYNOMIAL[0])
    for coefficient in _EXP2_POLYNOMIAL[1:]:
        power = _call(builder, f"llvm.fmuladd.v{LANES}f32", _FLOATS, power, fraction, _FLOATS(coefficient))
    exponent = builder.shl(builder.fptosi(whole, _INTS), _INTS(23))
    return builder.bitcast(builder.add(builder.bitcast(power, _INTS), exponent), _FLOATS)


def _reduction(name: str, *start: Any) -> Any:
    name = f"llvm.vector.reduce.{name}.v{LANES}f32"
    return _unary(
        lambda builder, x: _call(builder, name, ir.FloatType(), *start, x, fastmath=["fast"]), types.float32
    )


filled = _unary(lambda _, x: x)
rounded = _unary(lambda builder, x: _call(builder, f"llvm.rint.v{LANES}f32", _FLOATS, x))
exp2, maximum, minimum = _unary(_exp2), _binary(_maximum), _binary(_minimum)
lane_max, lane_min, lane_sum = _reduction("fmax"), _reduction("fmin"), _reduction("fadd", ir.FloatType()(0))


def _address(context: Any, builder: Any, kind: Any, place: Any, of: Any) -> Any:
    """A pointer to the type `of`, at a `place` that is a matrix, a row and a column."""
    matrix, row, column = place
    array = context.make_array(kind)(context, builder, matrix)
    offset = builder.add(builder.mul(row, builder.extract_value(array.shape, 1)), column)
    return builder.bitcast(builder.gep(array.data, [offset]), of.as_pointer())


def _load(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """`matrix[row, column : column + LANES]`, of a float32 matrix."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, matrix, values, _FLOATS), align=4)

    return _VECTOR(matrix, types.intp, types.intp), generate


def _store(_: Any, matrix: Any, row: Any, column: Any, vector: Any) -> Any:
    """Sets `matrix[row, column : column + LANES]`. For a matrix of bytes, round the vector first."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        *place, value = values
        if matrix.dtype != types.float32:
            value = builder.trunc(builder.fptosi(value, _INTS), ir.VectorType(ir.IntType(8), LANES))
        builder.store(value, _address(context, builder, matrix, place, value.type), align=1)

    return types.void(matrix, types.intp, types.intp, vector), generate


def _store_words(_: Any, matrix: Any, row: Any, column: Any, vectors: Any) -> Any:
    """Sets `LANES` words of an int32 matrix. Each takes its four bytes from a tuple of rounded vectors."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        words = _INTS(0)
        for index, vector in enumerate(cgutils.unpack_tuple(builder, values[3])):
            octets = builder.and_(builder.fptosi(vector, _INTS), _INTS(255))
            words = builder.or_(words, builder.shl(octets, _INTS(8 * index)))
        builder.store(words, _address(context, builder, matrix, values[:3], _INTS), align=4)

    return types.void(matrix, types.intp, types.intp, vectors), generate


def _prefetch(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """Starts to fetch `matrix[row, column]` into the second-level cache. It need not exist."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        address, word = _address(context, builder, matrix, values, ir.IntType(8)), ir.IntType(32)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, word(0), word(2), word(1))

    return types.void(matrix, types.intp, types.intp), generate


def _add_byte_products(builder: Any, sums: Any, unsigned: Any, signed: Any) -> Any:
    """Adds to each 32-bit lane of a register the dot product of that lane's four bytes in two others."""
    if HAS_VNNI:
        return _call(builder, f"llvm.x86.avx512.vpdpbusd.{32 * _WORDS}", sums.type, sums, unsigned, signed)
    names = ("avx512.pmaddubs.w.512", "avx512.pmaddw.d.512")
    of_bytes, of_pairs = names if _WORDS == 16 else ("avx2.pmadd.ub.sw", "avx2.pmadd.wd")
    octets, shorts = ir.VectorType(ir.IntType(8), 4 * _WORDS), ir.VectorType(ir.IntType(16), 2 * _WORDS)
    factors = (builder.bitcast(each, octets) for each in (unsigned, signed))
    pairs = _call(builder, f"llvm.x86.{of_bytes}", shorts, *factors)
    return builder.add(sums, _call(builder, f"llvm.x86.{of_pairs}", sums.type, pairs, shorts(1)))


def _multiply_tile(_: Any, codes: Any, top: Any, panels: Any, strip: Any, tile: Any) -> Any:
    """Sets the (ROWS, LANES) float32 `tile` to the product of ROWS rows of bytes with one strip of weights.

    `codes` is (rows, depth) uint8, read from row `top`. `panels` is (strips, depth / 4 * LANES) int32, and
    each of its words holds four successive int8 weights of one output.
    """

    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        index, word = cgutils.intp_t, ir.IntType(32)
        register, floats = ir.VectorType(word, _WORDS), ir.VectorType(ir.FloatType(), _WORDS)
        depth = builder.extract_value(context.make_array(codes)(context, builder, values[0]).shape, 1)
        rows = [
            _address(context, builder, codes, (values[0], builder.add(values[1], index(r)), index(0)), word)
            for r in range(ROWS)
        ]
        panel = _address(context, builder, panels, (values[2], values[3], index(0)), register)
        parts = range(LANES // _WORDS)
        sums = [[cgutils.alloca_once_value(builder, register(None)) for _ in parts] for _ in rows]
        with cgutils.for_range(builder, builder.lshr(depth, index(2))) as loop:
            first = builder.gep(panel, [builder.mul(loop.index, index(len(parts)))])
            weights = [builder.load(builder.gep(first, [index(part)]), align=4) for part in parts]
            for row, totals in zip(rows, sums, strict=True):
                four = broadcast(builder, builder.load(builder.gep(row, [loop.index]), align=1), _WORDS)
                for weight, total in zip(weights, totals, strict=True):
                    builder.store(_add_byte_products(builder, builder.load(total), four, weight), total)
        for r, totals in enumerate(sums):
            for part, total in enumerate(totals):
                target = _address(context, builder, tile, (values[4], index(r), index(part * _WORDS)), floats)
                builder.store(builder.sitofp(builder.load(total), floats), target, align=4)

    return types.void(codes, types.intp, panels, types.intp, tile), generate


load: Any = intrinsic(_load)
store: Any = intrinsic(_store)
store_words: Any = intrinsic(_store_words)
prefetch: Any = intrinsic(_prefetch)
multiply_tile: Any = intrinsic(_multiply_tile)
