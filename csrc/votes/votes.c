// Adds up the votes of each query by class, in chunks of queries.
#include "votes/votes.h"

#include <math.h>
#include <string.h>

#include "runtime/pool.h"

enum { CHUNK_VALUES = 1 << 15 };

static int64_t count_outputs(const fp_vote_job *job) { return job->by_neighbor ? job->k : job->n_classes; }
static int64_t chunk_rows(const fp_vote_job *job) {
    return ceil_div(CHUNK_VALUES + job->n_classes, job->k + count_outputs(job));
}

// Only the classes with votes cost a logarithm. `sums` is all zero before and after.
static void vote_row(const fp_vote_job *job, int64_t query, double log_floor, double *sums) {
    const int32_t *labels = job->labels + query * job->k;
    double *out = job->out + query * count_outputs(job);
    double total = 0, floor = job->smoothing / (double)job->n_classes;
    for (int64_t c = 0; c < count_outputs(job); c++) out[c] = log_floor;
    for (int64_t i = 0; i < job->k; i++) {
        double weight = job->weights ? job->weights[query * job->k + i] : 1;
        sums[labels[i]] += weight;
        total += weight;
    }
    for (int64_t i = 0; i < job->k; i++) {
        double *sum = &sums[labels[i]];
        if (*sum > 0)
            out[job->by_neighbor ? i : labels[i]] = log((1 - job->smoothing) * (*sum / total) + floor);
        *sum = 0;
    }
}

static fp_status vote_chunk(const void *context, int64_t chunk, void *scratch) {
    const fp_vote_job *job = context;
    int64_t first = chunk * chunk_rows(job), end = min_i64(first + chunk_rows(job), job->n_queries);
    double log_floor = log(job->smoothing / (double)job->n_classes);
    memset(scratch, 0, (size_t)job->n_classes * sizeof(double));
    for (int64_t query = first; query < end; query++) vote_row(job, query, log_floor, scratch);
    return FP_OK;
}

fp_status fp_vote(const fp_vote_job *job) {
    size_t scratch_bytes = (size_t)job->n_classes * sizeof(double);
    return fp_parallel_for(ceil_div(job->n_queries, chunk_rows(job)), scratch_bytes, vote_chunk, job);
}
