// A model's head: the cross-entropy of the logits `hidden weight' + bias`, and its gradients, in bounded
// memory. The kernel's dtype is the type that it computes in, and that of each `void *` array unless stated.
#pragma once

#include "blas/blas.h"
#include "ops/softmax/loss.h"

// What the kernel takes on any number of threads, for a width of up to 65,536.
enum { FP_HEAD_MEMORY = 63 * 1000 * 1000 };

typedef struct {
    // The sizes, targets, weights, options and losses. `logits` and `gradient` are not used, and here a
    // weight may be negative.
    fp_loss_job loss;
    int64_t width;
    fp_operand hidden, weight; // (rows, width) and (classes, width); half precision only with float32
    const void *bias;          // (classes), or NULL
    void *workspace;           // NULL, or `memory` bytes to use in place of an allocation
    int64_t memory;            // FP_HEAD_MEMORY, but in tests
    // Contiguous gradients. One that is NULL costs no product.
    void *d_hidden, *d_weight, *d_bias;
    fp_dtype d_hidden_dtype; // the kernel's, or half precision
    void *rounded_d_weight;  // if not NULL, gets d_weight again in the half-precision type of `weight`
} fp_head_job;
FP_KERNEL(fp_linear_cross_entropy, fp_head_job)
