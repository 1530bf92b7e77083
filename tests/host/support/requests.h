/* Devices and problems to plan for, and the planner's answers. */
#pragma once

#include "cuda/plan.h"
#include "harness.h"

/* An H100 SXM, an H100 PCIe and a slice of one; then portable ones: an A100, an RTX 4090 and that
 * SXM. */
extern const wm_gpu_limits DEVICES[6];

enum { LIST_LENGTH = 3 };

typedef struct request {
    const wm_gpu_limits *device;
    wm_problem problem[LIST_LENGTH]; /* only the first, unless it is a list */
    wm_precision precision;          /* offer_for adds it to the options */
} request;

extern const wm_options ANY_KERNEL;

/* Packed and aligned. */
wm_problem product_of(int64_t m, int64_t n, int64_t k, wm_type a, wm_type b);

/* Every device, kind of product, pair of types and shape. Each is the subject of its checks. */
void for_each_request(void (*check)(const request *));

/* In the order of the planner's visits. The next call reuses the memory. */
typedef struct offer {
    const wm_choice *begin, *end, *best;
} offer;

offer offer_for(const request *r, const wm_options *options);

/* CHECK, for one candidate. */
#define CHECK_CANDIDATE(choice, condition, format, ...)                                            \
    CHECK(condition, "%s, strategy %d, cluster %d, split %d: " format, (choice)->info.name,        \
          (choice)->info.strategy, (choice)->info.cluster, (choice)->info.split, __VA_ARGS__)

/* Runs the statement that follows with `choice` pointing at each candidate in turn. */
#define FOR_EACH_CANDIDATE(choice, offered)                                                        \
    for (const wm_choice *(choice) = (offered).begin; (choice) < (offered).end; (choice)++)
