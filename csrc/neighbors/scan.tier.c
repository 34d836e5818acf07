// Search by computing every key: for too few queries to repay any preparation.
#include "neighbors/batch.h"
#include "neighbors/offer.h"
#include "runtime/pool.h"

enum { BLOCK_BYTES = 1 << 17 };

static shortlist *carve(arena *from, const fp_nearest_job *job, neighbor **entries) {
    *entries = arena_take(from, job->search.batch * shortlist_capacity(job->k), sizeof(neighbor));
    return arena_take(from, job->search.batch, sizeof(shortlist));
}

static fp_status scan_batch(const void *context, int64_t task, void *scratch) {
    const fp_nearest_job *job = context;
    const fp_search *search = &job->search;
    batch b = batch_of(search, task);
    key_function *key = choose_key(search);
    neighbor *entries;
    shortlist *lists = carve(&(arena){.block = scratch}, job, &entries);
    for (int64_t slot = 0; slot < b.size; slot++)
        lists[slot] = empty_shortlist(entries + slot * shortlist_capacity(job->k), job->k);

    int64_t block = ceil_div(BLOCK_BYTES, row_bytes(&search->rows));
    int64_t end = search->rows.n * (b.part + 1) / search->n_parts;
    for (int64_t start = search->rows.n * b.part / search->n_parts; start < end; start += block) {
        for (int64_t slot = 0; slot < b.size; slot++)
            for (int64_t row = start; row < min_i64(start + block, end); row++)
                offer_pair(search, key, &lists[slot], b.first + slot, row);
        TRY(fp_checkpoint());
    }
    for (int64_t slot = 0; slot < b.size; slot++) shortlist_report(&lists[slot], job, b.part, b.first + slot);
    return FP_OK;
}

fp_status FP_VARIANT(fp_scan_nearest)(const fp_nearest_job *job) {
    arena sizing = {0};
    carve(&sizing, job, &(neighbor *){NULL});
    return fp_parallel_for(count_batches(&job->search), sizing.used, scan_batch, job);
}
