// What the nodes of a grown tree predict: probabilities under shrinkage, and an order of the classes.
#include <string.h>

#include "runtime/pool.h"
#include "tree/tree.h"

enum { TASK_VALUES = 1 << 12 };

// Hierarchical shrinkage (Agarwal et al., 2022) scales the step from a parent's frequencies to its child's by
// w / (w + shrinkage), for the parent's weight w. Regrouped, that is a mixture of the frequencies on the
// path, and the nodes above `at` have this much of it.
INLINE double share_above(const fp_tree *tree, const fp_tree_node *at, double shrinkage) {
    return at->parent < 0 ? 0 : shrinkage / (shrinkage + tree->nodes[at->parent].weight);
}

static void write_distribution(const fp_node_job *job, int64_t i, double *out) {
    const fp_tree *tree = &job->tree;
    double rest = 1;
    for (int64_t id = job->nodes[i]; id >= 0 && rest > 0; id = tree->nodes[id].parent) {
        const fp_tree_node *at = &tree->nodes[id];
        const fp_class_count *class_counts = tree->class_counts + at->first_count;
        double above = share_above(tree, at, job->shrinkages[0]);
        for (int64_t k = 0; k < at->n_counts; k++)
            out[class_counts[k].label] += (rest - above) * (class_counts[k].weight / at->weight);
        rest = above;
    }
}

// The same mixture, built upward: the first frequency, plus each change times the share from there up.
static void write_likelihoods(const fp_node_job *job, int64_t i, double *out) {
    const fp_tree *tree = &job->tree;
    double below = 0;
    for (int64_t id = job->nodes[i]; id >= 0; id = tree->nodes[id].parent) {
        const fp_tree_node *at = &tree->nodes[id];
        const fp_class_count *class_counts = tree->class_counts + at->first_count;
        double frequency = 0, weight = at->weight;
        for (int64_t k = 0; k < at->n_counts && frequency == 0; k++)
            if (class_counts[k].label == job->labels[i]) frequency = class_counts[k].weight / weight;
        if (id == job->nodes[i])
            for (int64_t j = 0; j < job->n_shrinkages; j++) out[j] = frequency;
        else if (frequency != below)
            for (int64_t j = 0; j < job->n_shrinkages; j++)
                out[j] += (frequency - below) * job->shrinkages[j] / (job->shrinkages[j] + weight);
        below = frequency;
    }
}

static void write_preferences(const fp_node_job *job, int64_t i, double *out) {
    const fp_tree *tree = &job->tree;
    int64_t score = tree->n_classes;
    for (int64_t id = job->nodes[i]; id >= 0 && score; id = tree->nodes[id].parent) {
        const fp_class_count *class_counts = tree->class_counts + tree->nodes[id].first_count;
        for (int64_t k = 0; k < tree->nodes[id].n_counts; k++)
            if (out[class_counts[k].label] == 0) out[class_counts[k].label] = (double)score--;
    }
}

typedef struct {
    const fp_node_job *job;
    void (*write)(const fp_node_job *job, int64_t i, double *zeroed_row);
    int64_t width, task_nodes;
} node_loop;

static fp_status write_rows(const void *context, int64_t task, void *scratch) {
    (void)scratch;
    const node_loop *loop = context;
    size_t row_bytes = (size_t)loop->width * sizeof(double);
    for (int64_t i = task * loop->task_nodes; i < min_i64((task + 1) * loop->task_nodes, loop->job->n_nodes);
         i++)
        loop->write(loop->job, i, memset(loop->job->out + i * loop->width, 0, row_bytes));
    return FP_OK;
}

static fp_status for_each_node(node_loop loop) {
    loop.task_nodes = ceil_div(TASK_VALUES, loop.width);
    return fp_parallel_for(ceil_div(loop.job->n_nodes, loop.task_nodes), 0, write_rows, &loop);
}

fp_status fp_node_distributions(const fp_node_job *job) {
    return for_each_node((node_loop){job, write_distribution, .width = job->tree.n_classes});
}

fp_status fp_node_likelihoods(const fp_node_job *job) {
    return for_each_node((node_loop){job, write_likelihoods, .width = job->n_shrinkages});
}

fp_status fp_node_preferences(const fp_node_job *job) {
    return for_each_node((node_loop){job, write_preferences, .width = job->tree.n_classes});
}
