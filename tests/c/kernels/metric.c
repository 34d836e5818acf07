#include "families.h"
#include "metric/metric_loss.h"

enum { QUERIES = 37, KEYS = 300, WIDTH = 19 };

static fp_metric_rows random_rows(int64_t count) {
    int32_t *labels = new_array(count, sizeof(int32_t)), *groups = new_array(count, sizeof(int32_t));
    for (int i = 0; i < count; i++) labels[i] = (int32_t)(3 * uniform()), groups[i] = i / 2;
    return (fp_metric_rows){count, random_reals(count * WIDTH, 0.5), labels, groups, positive_reals(count)};
}

static double difference(const fp_metric_loss_job *job, int i, int j, int c) {
    return get(job->queries.values, i * WIDTH + c) - get(job->keys.values, j * WIDTH + c);
}

void test_metric_loss(void) {
    void *own_shares = new_reals(QUERIES);
    for (int i = 0; i < QUERIES; i++) put(own_shares, i, i % 2 * 0.5);
    fp_metric_loss_job job = {random_rows(QUERIES),
                              random_rows(KEYS),
                              WIDTH,
                              own_shares,
                              0.01,
                              new_array(QUERIES, sizeof(double)),
                              new_reals(QUERIES * WIDTH),
                              new_reals(KEYS * WIDTH)};
    CHECK(fp_metric_loss(dtype, &job) == FP_OK);
    double *d_keys = new_array(KEYS * WIDTH, sizeof(double));
    for (int i = 0; i < QUERIES; i++) {
        double votes[KEYS], d_query[WIDTH] = {0}, all = 0, same = 0;
        for (int j = 0; j < KEYS; j++) {
            double square = 0;
            for (int c = 0; c < WIDTH; c++) square += pow(difference(&job, i, j, c), 2);
            votes[j] = get(job.keys.weights, j) * exp(-square) * (i / 2 == j / 2 ? get(own_shares, i) : 1);
            all += votes[j], same += votes[j] * (job.queries.labels[i] == job.keys.labels[j]);
        }
        double share = same / all, factor = get(job.queries.weights, i) / (share + job.floor) / all;
        CHECK(is_close(job.shares[i], share, 64));
        for (int j = 0; j < KEYS; j++) {
            double g = factor * (share - (job.queries.labels[i] == job.keys.labels[j])) * votes[j];
            for (int c = 0; c < WIDTH; c++) {
                d_query[c] -= 2 * g * difference(&job, i, j, c);
                d_keys[j * WIDTH + c] += 2 * g * difference(&job, i, j, c);
            }
        }
        for (int c = 0; c < WIDTH; c++) CHECK(is_close(get(job.d_queries, i * WIDTH + c), d_query[c], 256));
    }
    for (int at = 0; at < KEYS * WIDTH; at++) CHECK(is_close(get(job.d_keys, at), d_keys[at], 256));
    free_arrays();
}
