// Packs rows of bytes into a panel for the int8 GEMM. int8_panel.h gives the layout.
#include "blas/int8_panel.h"

fp_status FP_VARIANT(fp_pack_int8)(const fp_pack_int8_job *job) {
    int64_t k = job->k;
    int8_panel panel = open_panel(job->panel, k);
    for (int i = 0; i < PANEL_ROWS; i++) {
        const uint8_t *from = job->b[i];
        int8_t *row = panel.rows + i * panel.row_stride;
        for (int64_t j = 0; j < k; j++) row[j] = (int8_t)(from[j] - FP_INT8_ZERO_POINT);
        memset(row + k, 0, (size_t)(panel.row_stride - k));
        for (int64_t j = 0; j < k; j += 4)
            memcpy((char *)(panel.interleaved + j / 4 * PANEL_VECTORS) + 4 * i, row + j, 4);
    }
    vint zero_points = (vint)((vuint16){0} + (FP_INT8_ZERO_POINT << 8 | FP_INT8_ZERO_POINT));
    memset(panel.correction, 0, (size_t)(panel.interleaved - panel.correction) * sizeof(vint)); // both kinds
    for (int64_t j = 0; j < k; j += 4) {
        vint *segment = panel.segment_corrections + j / FP_INT8_SEGMENT * PANEL_VECTORS;
        for (int v = 0; v < PANEL_VECTORS; v++) {
            vint b = panel.interleaved[j / 4 * PANEL_VECTORS + v];
            vuint16 excess = multiply_add_16((vuint16){0}, zero_points, b);
            segment[v] = (vint)((vuint16)segment[v] - excess);
            panel.correction[v] -= widen_16(excess);
        }
    }
    return FP_OK;
}
