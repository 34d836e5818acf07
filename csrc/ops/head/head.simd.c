// The head's three products, a chunk of rows at a time. With H the chunk's hidden rows, W the weight and G
// the gradient for the logits Z:
//
//     Z' = W H'        d_weight += G' H        d_hidden' = W' G'
//
// In each the large matrix is the A of the macro-kernel, which streams it from memory, and W is never
// transposed. G needs all of a row's logits first, so they wait in a buffer, where G then replaces them. If
// even a short chunk overflows the buffer, its classes go in *slabs*, and all but the last slab are
// multiplied a second time. Chunks, slabs and blocks depend on the sizes alone, and they fix the order of
// every sum.
#include <stdatomic.h>
#include <stdlib.h>

#include "blas/macrokernel.h"
#include "blas/pack.h"
#include "ops/head/chunk.h"
#include "ops/softmax/kahan.h"
#include "ops/softmax/targets.h"
#include "runtime/pool.h"

// The width is cut into *spans* of KC. The scratch of a task holds a span of H, or a block of Z or G.
enum { SCRATCH_BYTES = KC * CHUNK_ROWS * sizeof(real), MAX_THREADS = 24 };
// With fewer rows in a chunk, reading W and d_weight for each would take longer than a fourth product.
enum { LEAST_ROWS = 96 };
enum { MERGED_ROWS = 16 }; // in a task

typedef struct {
    const fp_head_job *job;
    bool backward, bfloat16;
    int64_t chunk_rows, slab_blocks;
    chunk *chunk;
    bool is_first_chunk, is_last_chunk;
    int64_t first_block, n_blocks; // the current slab
    bool is_last_slab;
    real *packed_transpose, *packed_hidden; // H' and H as the B of a product, a span after another
    real *d_hidden;                         // the chunk's, transposed
    real *slab;
    block_summary *summaries;
} head;

typedef void (*step)(const head *h, int64_t item, real *scratch);

typedef struct {
    const head *h;
    step run;
    int64_t count;
    _Atomic int64_t *next;
} shared_loop;

static fp_status take_items(const void *context, int64_t task, void *scratch) {
    const shared_loop *loop = context;
    (void)task;
    for (int64_t item; (item = (*loop->next)++) < loop->count;) {
        loop->run(loop->h, item, scratch);
        TRY(fp_checkpoint());
    }
    return FP_OK;
}

INLINE int64_t thread_count(void) { return min_i64(fp_get_num_threads(), MAX_THREADS); }

// A parallel loop on at most MAX_THREADS threads, which bounds the sum of their scratch.
static fp_status for_each(const head *h, int64_t count, step run) {
    _Atomic int64_t next = 0;
    return fp_parallel_for(min_i64(count, thread_count()), SCRATCH_BYTES, take_items,
                           &(shared_loop){h, run, count, &next});
}

INLINE fp_operand rows_at(const real *values, int64_t stride) {
    return (fp_operand){values, REAL_DTYPE, stride, 1};
}

INLINE int64_t span_length(const head *h, int64_t start) { return min_i64(KC, h->job->width - start); }

// A block of the current slab.
INLINE class_block block_at(const head *h, int64_t i) {
    int64_t first = (h->first_block + i) * BLOCK_CLASSES;
    return (class_block){first, min_i64(BLOCK_CLASSES, h->job->loss.classes - first),
                         h->backward ? h->slab + i * BLOCK_CLASSES * h->chunk->stride : NULL};
}

// The packed span after the one at `start`. The next block of classes starts again with the first.
INLINE const real *next_span(const head *h, const real *packed, int64_t start) {
    if (h->job->width <= KC) return NULL;
    return start + KC < h->job->width ? packed + (start + KC) * h->chunk->stride : packed;
}

static void pack_span(const head *h, int64_t span, real *scratch) {
    const chunk *c = h->chunk;
    int64_t start = span * KC, length = span_length(h, start);
    for (int64_t i = 0; i < c->rows; i++) {
        fp_operand row = operand_from(h->job->hidden, c->source[i], start);
        WITH_CONSTANT_STORAGE(row, pack_rows, row, 1, length, scratch + i * KC, KC);
    }
    fp_operand hidden = rows_at(scratch, KC);
    FP_VARIANT(fp_pack_b)(&(fp_pack_job){length, c->rows, transposed(hidden), h->bfloat16,
                                         h->packed_transpose + start * c->stride});
    if (h->job->d_weight)
        FP_VARIANT(fp_pack_b)(
            &(fp_pack_job){c->rows, length, hidden, h->bfloat16, h->packed_hidden + start * c->stride});
}

static void multiply_logits(const head *h, class_block block) {
    const chunk *c = h->chunk;
    for (int64_t start = 0; start < h->job->width; start += KC) {
        fp_operand weight = operand_from(h->job->weight, block.first, start);
        FP_VARIANT(fp_macrokernel)(&(fp_macrokernel_job){
            .m = block.classes,
            .n = round_up(c->rows, LANES),
            .k = span_length(h, start),
            .a = weight,
            .packed_b = h->packed_transpose + start * c->stride,
            .bfloat16 = h->bfloat16,
            .c = block.values,
            .c_row_stride = c->stride,
            .update = start ? FP_ADD : FP_OVERWRITE,
            .next_a = start + KC < h->job->width ? operand_from(weight, 0, KC).values : NULL,
            .next_b = next_span(h, h->packed_transpose, start),
        });
    }
    if (h->job->bias) add_bias(c, block);
}

static void forward_block(const head *h, int64_t i, real *scratch) {
    class_block block = block_at(h, i);
    if (!h->backward || !h->is_last_slab) block.values = scratch;
    multiply_logits(h, block);
    summarize_block(h->chunk, block, h->summaries + i);
}

static void merge_rows(const head *h, int64_t group, real *scratch) {
    (void)scratch;
    for (int64_t row = group * MERGED_ROWS; row < min_i64(h->chunk->rows, (group + 1) * MERGED_ROWS); row++)
        merge_summaries(h->chunk, row, h->summaries, h->n_blocks);
}

static void add_to_d_weight(const head *h, class_block block, const real *gradient) {
    const fp_head_job *job = h->job;
    const chunk *c = h->chunk;
    real *d_weight = (real *)job->d_weight + block.first * job->width;
    for (int64_t start = 0; start < job->width; start += KC) {
        FP_VARIANT(fp_macrokernel)(&(fp_macrokernel_job){
            .m = block.classes,
            .n = span_length(h, start),
            .k = c->rows,
            .a = rows_at(gradient, c->stride),
            .packed_b = h->packed_hidden + start * c->stride,
            .bfloat16 = h->bfloat16,
            .c = d_weight + start,
            .c_row_stride = job->width,
            .update = h->is_first_chunk ? FP_OVERWRITE : FP_ADD,
            .next_b = next_span(h, h->packed_hidden, start),
        });
    }
    if (h->is_last_chunk && job->rounded_d_weight)
        narrow_values(address_at(job->rounded_d_weight, job->weight.dtype, block.first * job->width),
                      job->weight.dtype, d_weight, block.classes * job->width);
}

// Uses the block's gradient while it is in cache, and leaves it packed in the place of its logits.
static void backward_block(const head *h, int64_t i, real *gradient) {
    const chunk *c = h->chunk;
    class_block block = block_at(h, i);
    if (!h->is_last_slab) multiply_logits(h, block);
    block_gradient(c, block, gradient);
    if (h->job->d_hidden)
        FP_VARIANT(fp_pack_b)(
            &(fp_pack_job){block.classes, c->rows, rows_at(gradient, c->stride), h->bfloat16, block.values});
    if (h->job->d_weight) add_to_d_weight(h, block, gradient);
}

// d_hidden sums over the classes, so threads share it by columns: each reads its own part of W, and all of G.
// A part has at most so many columns that its sums stay in cache.
INLINE int64_t part_columns(const head *h) {
    int64_t threads = thread_count(), parts = round_up(ceil_div(h->job->width, 2 * KC), threads);
    return round_up(ceil_div(h->job->width, parts), MR);
}

typedef struct {
    const head *h;
    int64_t columns;
} column_parts;

static fp_status add_to_d_hidden(const void *context, int64_t part, void *scratch) {
    const column_parts *parts = context;
    const head *h = parts->h;
    const chunk *c = h->chunk;
    int64_t start = part * parts->columns;
    (void)scratch;
    for (int64_t i = 0; i < h->n_blocks; i++) {
        class_block block = block_at(h, i);
        fp_operand weight = transposed(operand_from(h->job->weight, block.first, start));
        bool more = i + 1 < h->n_blocks;
        FP_VARIANT(fp_macrokernel)(&(fp_macrokernel_job){
            .m = min_i64(parts->columns, h->job->width - start),
            .n = round_up(c->rows, LANES),
            .k = block.classes,
            .a = weight,
            .packed_b = block.values,
            .bfloat16 = h->bfloat16,
            .c = h->d_hidden + start * c->stride,
            .c_row_stride = c->stride,
            .update = h->is_last_slab && !i ? FP_OVERWRITE : FP_ADD,
            .next_a = more ? operand_from(weight, 0, BLOCK_CLASSES).values : NULL,
            .next_b = more ? block_at(h, i + 1).values : NULL,
        });
        TRY(fp_checkpoint());
    }
    return FP_OK;
}

static void deliver_span(const head *h, int64_t span, real *scratch) {
    const fp_head_job *job = h->job;
    const chunk *c = h->chunk;
    int64_t start = span * KC, length = span_length(h, start);
    for (int64_t j = 0; j < length; j += LANES)
        transpose_rows(h->d_hidden + (start + j) * c->stride, c->stride, c->rows, scratch + j, KC);
    for (int64_t i = 0; i < c->rows; i++)
        narrow_values(address_at(job->d_hidden, job->d_hidden_dtype, c->source[i] * job->width + start),
                      job->d_hidden_dtype, scratch + i * KC, length);
}

// Slabs are counted from the end, so that the one whose logits are kept is a full one.
static void select_slab(head *h, int64_t from_end) {
    int64_t end = ceil_div(h->job->loss.classes, BLOCK_CLASSES) - from_end * h->slab_blocks;
    h->n_blocks = min_i64(end, h->slab_blocks);
    h->first_block = end - h->n_blocks;
    h->is_last_slab = from_end == 0;
}

static fp_status run_chunk(head *h, kahan_sum *loss) {
    const fp_head_job *job = h->job;
    chunk *c = h->chunk;
    int64_t n_spans = ceil_div(job->width, KC),
            n_slabs = ceil_div(job->loss.classes, h->slab_blocks * BLOCK_CLASSES);
    TRY(for_each(h, n_spans, pack_span));
    for (int64_t slab = n_slabs - 1; slab >= 0; slab--) {
        select_slab(h, slab);
        TRY(for_each(h, h->n_blocks, forward_block));
        TRY(for_each(h, ceil_div(c->rows, MERGED_ROWS), merge_rows));
    }
    for (int64_t i = 0; i < c->rows; i++) {
        double row_loss = finish_row(c, i);
        if (job->loss.losses) ((real *)job->loss.losses)[c->source[i]] = (real)row_loss;
        kahan_add(loss, row_loss);
    }
    column_parts parts = {h, part_columns(h)};
    for (int64_t slab = 0; h->backward && slab < n_slabs; slab++) {
        select_slab(h, slab);
        TRY(for_each(h, h->n_blocks, backward_block));
        if (job->d_hidden)
            TRY(fp_parallel_for(ceil_div(job->width, parts.columns), 0, add_to_d_hidden, &parts));
    }
    return job->d_hidden ? for_each(h, n_spans, deliver_span) : FP_OK;
}

static void clear(void *values, fp_dtype dtype, int64_t first, int64_t count) {
    if (values) memset(address_at(values, dtype, first), 0, (size_t)(count * dtype_bytes(dtype)));
}

// Fills the chunk with the rows that count from `*row` on, and clears the results of those that it passes.
static void open_chunk(head *h, int64_t *row, double divisor) {
    const fp_head_job *job = h->job;
    chunk *c = h->chunk;
    *c = (chunk){.job = job};
    for (; *row < job->loss.rows; ++*row) {
        double weight = weight_of(&job->loss, *row);
        if (weight == 0) {
            clear(job->loss.losses, REAL_DTYPE, *row, 1);
            clear(job->d_hidden, job->d_hidden_dtype, *row * job->width, job->width);
            continue;
        }
        if (c->rows == h->chunk_rows) break;
        c->source[c->rows] = *row;
        c->labels[c->rows] = job->loss.labels ? job->loss.labels[*row] : -1;
        c->weight[c->rows] = (real)(weight / divisor);
        c->summaries[c->rows++] = (row_summary){.max = -INFINITY, .rest = -1}; // of no classes
    }
    c->stride = round_up(c->rows, NR);
    h->is_last_chunk = *row == job->loss.rows;
}

static void take_buffers(head *h, arena *memory) {
    int64_t span_values = round_up(h->job->width, NR) * h->chunk_rows;
    h->chunk = arena_take(memory, 1, sizeof(chunk));
    h->packed_transpose = arena_take(memory, span_values, sizeof(real));
    h->packed_hidden = arena_take(memory, h->job->d_weight ? span_values : 0, sizeof(real));
    h->d_hidden = arena_take(memory, h->job->d_hidden ? span_values : 0, sizeof(real));
    h->summaries = arena_take(memory, h->slab_blocks, sizeof(block_summary));
    h->slab =
        arena_take(memory, h->backward ? h->slab_blocks * BLOCK_CLASSES * h->chunk_rows : 0, sizeof(real));
}

static int64_t bytes_needed(head h, int64_t slab_blocks) {
    arena needed = {0};
    h.slab_blocks = slab_blocks;
    take_buffers(&h, &needed);
    return (int64_t)needed.used + MAX_THREADS * SCRATCH_BYTES;
}

// The longest chunk whose logits all fit. Failing that, a short one and the largest slab that fits.
static void plan_chunks(head *h, int64_t n_rows) {
    int64_t n_blocks = ceil_div(h->job->loss.classes, BLOCK_CLASSES), memory = h->job->memory;
    h->chunk_rows = min_i64(CHUNK_ROWS, round_up(n_rows, NR));
    while (h->backward && h->chunk_rows > LEAST_ROWS && bytes_needed(*h, n_blocks) > memory)
        h->chunk_rows -= NR;
    while (h->chunk_rows > NR && bytes_needed(*h, min_i64(n_blocks, MAX_THREADS)) > memory)
        h->chunk_rows -= NR;
    int64_t fixed = bytes_needed(*h, 0);
    h->slab_blocks = max_i64(1, min_i64(n_blocks, (memory - fixed) / (bytes_needed(*h, 1) - fixed)));
}

static fp_status run_chunks(head *h, double divisor) {
    kahan_sum loss = {0};
    for (int64_t row = 0; row < h->job->loss.rows;) {
        h->is_first_chunk = row == 0;
        open_chunk(h, &row, divisor);
        if (h->chunk->rows) TRY(run_chunk(h, &loss));
    }
    h->job->loss.result->loss = (real)loss.value;
    return FP_OK;
}

fp_status FP_VARIANT(fp_linear_cross_entropy)(const fp_head_job *job) {
    fp_loss_result *result = job->loss.result;
    *result = (fp_loss_result){.bad_row = -1};
    kahan_sum weight = {0};
    int64_t n_rows = 0;
    for (int64_t row = 0; row < job->loss.rows; row++) {
        if (weight_of(&job->loss, row) == 0) continue;
        if (!targets_are_valid(&job->loss, row, row + 1)) return result->bad_row = row, FP_OK;
        kahan_add(&weight, weight_of(&job->loss, row));
        n_rows++;
        if (!job->loss.labels) TRY(fp_checkpoint());
    }
    double divisor = job->loss.mean && weight.value > 0 ? weight.value : 1;
    if ((result->weights_overflow = isinf(divisor))) return FP_OK;
    clear(job->d_bias, REAL_DTYPE, 0, job->loss.classes);
    if (!n_rows) {
        clear(job->d_weight, REAL_DTYPE, 0, job->loss.classes * job->width);
        clear(job->rounded_d_weight, job->weight.dtype, 0, job->loss.classes * job->width);
    }
    head h = {job, .backward = job->d_hidden || job->d_weight || job->d_bias,
              .bfloat16 = job->hidden.dtype == FP_BFLOAT16 && job->weight.dtype == FP_BFLOAT16};
    plan_chunks(&h, max_i64(n_rows, 1));
    arena needed = {0};
    take_buffers(&h, &needed);
    bool allocates = !job->workspace || needed.used + CACHE_LINE > (size_t)job->memory;
    char *block = allocates ? malloc(needed.used + CACHE_LINE) : job->workspace;
    if (!block) return FP_NO_MEMORY;
    take_buffers(&h, &(arena){.block = block + -(uintptr_t)block % CACHE_LINE});
    fp_status status = run_chunks(&h, divisor);
    if (allocates) free(block);
    return status;
}
