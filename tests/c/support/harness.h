/* Declaring tests and reporting what they find. A failed check does not end its test. */
#pragma once

#include <warpmul.h>

#define COUNT(array) (sizeof(array) / sizeof(__typeof__(*(array))))

/* Runs the statement that follows with `item` pointing at each element in turn. */
#define FOR_EACH(item, array)                                                                      \
    for (__typeof__ (&(array)[0])(item) = (array); (item) < (array) + COUNT(array); (item)++)

typedef enum test_flags {
    CPU = 1,
    CUDA = 2,
    ANY_DEVICE = CPU | CUDA,
    SMALL = 4, /* part of --small */
} test_flags;

#define TEST(name, flags)                                                                          \
    static void name(void);                                                                        \
    __attribute__((constructor)) static void register_##name(void) {                               \
        register_test(__FILE__, #name, name, flags);                                               \
    }                                                                                              \
    static void name(void)

void register_test(const char *file, const char *name, void (*run)(void), test_flags flags);

extern struct suite {
    wm_context *context;
    wm_device_info device;
    bool on_gpu, small;
    bool portable_gpu; /* the sm80 family */
    uint64_t seed;     /* of the tests that draw their cases */
} suite;

#ifdef __SANITIZE_ADDRESS__
enum { SANITIZED = true };
#else
enum { SANITIZED = false };
#endif

/* These give whether the check held, on any thread. Write conditions so that NaN makes them false.
 */
#define CHECK(condition, ...) ((condition) ? true : (report_failure(__VA_ARGS__), false))
#define CHECK_OK(call) check_status(call, #call)

__attribute__((format(printf, 1, 2))) void report_failure(const char *format, ...);
bool check_status(wm_status status, const char *call);

/* Names what is being tried, for the failures, crashes and hangs that follow. A variant is what
 * varies within a subject, and starts with its kernel's name if it has one. A test prints the first
 * failure of each subject and of each kernel. */
__attribute__((format(printf, 1, 2))) void set_subject(const char *format, ...);
__attribute__((format(printf, 1, 2))) void set_variant(const char *format, ...);

/* Whether a call fails with this status, and a message that holds `cause`. */
bool check_refusal(wm_status status, wm_status expected, const char *cause);

/* For a test that this machine cannot run. The test then returns. */
void skip_test(const char *why);

/* Skips the test unless the device has so much memory. */
bool has_gigabytes(int wanted);

/* Counts a checked run, for the summary. */
void tally_kernel(const wm_kernel_info *kernel, bool passed);

/* Zeroed host memory. The program ends if there is none. */
void *allocate(size_t count, size_t item_bytes);
