// Packing for GEMM: copies a block of an operand into the layout that the micro-kernel reads. Only this file
// reads an operand's storage type, so a new type needs a case here and nowhere else in blas/.
#include "blas/gemm.h"

#include "blas/transpose.h"

// Contiguous rows of B are read this many abreast, which the hardware prefetcher can follow.
enum { ROWS_ABREAST = 8 };

// One value at a time, for the rows from `first_row` and the columns from `first_column`.
static void convert(fp_operand x, int64_t first_row, int64_t rows, int64_t first_column, int64_t columns,
                    real *out, int64_t stride) {
    for (int64_t i = first_row; i < rows; i++)
        for (int64_t j = first_column; j < columns; j++)
            out[i * stride + j] = (real)number_at(x.values, x.dtype, i * x.row_stride + j * x.column_stride);
}

// Writes rows x columns values in rows `stride` apart, which have room for whole vectors.
INLINE void copy_block(fp_operand x, int64_t rows, int64_t columns, real *out, int64_t stride) {
    const real *values = x.values;
    if (x.dtype == REAL_DTYPE && x.column_stride == 1) {
        for (int64_t i = 0; i < rows; i++)
            for (int64_t j = 0; j < columns; j += LANES)
                v_store(out + i * stride + j, v_load_some(values + i * x.row_stride + j, columns - j, 0));
    } else if (x.dtype == REAL_DTYPE && x.row_stride == 1) {
        int64_t whole_rows = rows - rows % PART_LANES, whole_columns = columns - columns % LANES;
        for (int64_t j = 0; j < whole_columns; j += LANES)
            transpose_rows(values + j * x.column_stride, x.column_stride, whole_rows, out + j, stride);
        convert(x, whole_rows, rows, 0, whole_columns, out, stride);
        convert(x, 0, rows, whole_columns, columns, out, stride);
    } else {
        convert(x, 0, rows, 0, columns, out, stride);
    }
}

void pack_a(fp_operand a, int64_t m, int64_t k, real *packed) {
    copy_block(a, m, k, packed, PACKED_A_STRIDE);
}

void pack_b(fp_operand b, int64_t k, int64_t n, real *packed) {
    int64_t abreast = b.column_stride == 1 ? ROWS_ABREAST : k, whole = n - n % NR;
    if (whole < n) memset(packed + whole * k, 0, (size_t)(k * NR) * sizeof(real));
    for (int64_t p = 0; p < k; p += abreast) {
        int64_t rows = min_i64(abreast, k - p);
        for (int64_t j = 0; j < whole; j += NR)
            copy_block(operand_from(b, p, j), rows, NR, packed + j * k + p * NR, NR);
        if (whole < n)
            copy_block(operand_from(b, p, whole), rows, n - whole, packed + whole * k + p * NR, NR);
    }
}
