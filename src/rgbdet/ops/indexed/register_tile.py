"""The innermost step of a matrix product, as LLVM vectors: Numba's loops do not keep sums in registers."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from rgbdet.ops.cpu_runtime import has_feature

# The sums fill 24 of AVX-512's 32 registers, 12 of AVX2's 16, or 24 of NEON's 32.
ROWS = 6
COLUMNS = 64 if has_feature("avx512f") else 16


def broadcast(builder: Any, number: Any, lanes: int = COLUMNS) -> Any:
    """An LLVM vector with `number` in every lane."""
    first = builder.insert_element(ir.VectorType(number.type, lanes)(None), number, cgutils.int32_t(0))
    return builder.shuffle_vector(first, first, ir.VectorType(cgutils.int32_t, lanes)(None))


def _add_products(_: Any, features: Any, inputs: Any, panel: Any, sums: Any, outputs: Any) -> Any:
    """`sums[outputs[r]] += features[inputs[r]] @ panel` for each r below ROWS.

    All are contiguous. The matrices are float32, and `panel` and `sums` are COLUMNS wide.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        features, inputs, panel, sums, outputs = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args, values, strict=True)
        )
        vector, depth = ir.VectorType(ir.FloatType(), COLUMNS), builder.extract_value(features.shape, 1)
        multiply_add = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(vector, [vector] * 3), f"llvm.fmuladd.v{COLUMNS}f32"
        )

        def entry(array: Any, index: int) -> Any:
            return builder.load(builder.gep(array.data, [cgutils.intp_t(index)]))

        def row_of(matrix: Any, row: Any) -> Any:
            return builder.gep(builder.bitcast(matrix.data, vector.as_pointer()), [row])

        sources = [builder.gep(features.data, [builder.mul(entry(inputs, r), depth)]) for r in range(ROWS)]
        totals = [cgutils.alloca_once_value(builder, vector(None)) for _ in range(ROWS)]
        with cgutils.for_range(builder, depth) as loop:
            weights = builder.load(row_of(panel, loop.index), align=4)
            for source, total in zip(sources, totals, strict=True):
                feature = broadcast(builder, builder.load(builder.gep(source, [loop.index])))
                builder.store(builder.call(multiply_add, [feature, weights, builder.load(total)]), total)
        for r, total in enumerate(totals):
            target = row_of(sums, entry(outputs, r))
            builder.store(builder.fadd(builder.load(target, align=4), builder.load(total)), target, align=4)

    return types.void(features, inputs, panel, sums, outputs), generate


add_products: Any = intrinsic(_add_products)
