// Groups items that are in kd order into leaves, or leaves into the nodes of a wide tree.
#include "neighbors/neighbors.h"

// From each group's first item, looks `size` places ahead and ends the group at the shallowest cut on the
// way. That is the largest subtree that starts there and fits, or a run of such subtrees.
int64_t fp_group(const uint8_t *cuts, int64_t n, int64_t size, int32_t *starts) {
    int64_t n_groups = 0;
    for (int64_t start = 0; start < n;) {
        starts[n_groups++] = (int32_t)start;
        int64_t last = min_i64(start + size, n), end = last;
        // No cut (0) wraps round to the deepest. The end of the items is as shallow as the caller's cuts.
        uint8_t shallowest = last == n ? 0 : (uint8_t)(cuts[last] - 1);
        for (int64_t i = last - 1; i > start; i--) {
            uint8_t depth = (uint8_t)(cuts[i] - 1);
            if (depth < shallowest || depth == 0) shallowest = depth, end = i;
        }
        start = end;
    }
    starts[n_groups] = (int32_t)n;
    return n_groups;
}
