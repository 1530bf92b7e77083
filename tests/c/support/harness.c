#include "harness.h"

#include <fnmatch.h>
#include <malloc.h>
#include <omp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "memory.h"

enum { EXIT_USAGE = 2, EXIT_SKIPPED = 77 };
enum { MOST_TESTS = 1024, MOST_KERNELS = 512, MOST_THREADS = 16 };
enum { LINES_PER_VARIANT = 2, VARIANTS_PER_TEST = 16 };
enum { GPU_HANG_SECONDS = 20, CPU_HANG_SECONDS = 600 };

typedef struct test {
    char name[128]; /* group/test */
    void (*run)(void);
    test_flags flags;
    bool named;
} test;

struct suite suite;
static test tests[MOST_TESTS];
static size_t test_count;

static struct {
    const char *test;
    char subject[512], variant[256];
    int failures, subject_failures, variant_failures;
    char shown[VARIANTS_PER_TEST][64]; /* the first word of each variant that was printed */
    int shown_count;
    bool is_shown;
    bool skipped;
} now = {.test = ""};

typedef struct score {
    int runs, failures;
} score;

static struct kernel_tally {
    char name[64];
    score all, gated, clustered, split;
} kernels[MOST_KERNELS];
static size_t kernel_count;

void register_test(const char *file, const char *name, void (*run)(void), test_flags flags) {
    if (test_count == MOST_TESTS) abort();
    const char *slash = strrchr(file, '/'), *group = slash ? slash + 1 : file;
    test *added = &tests[test_count++];
    *added = (test){.run = run, .flags = flags};
    snprintf(added->name, sizeof added->name, "%.*s/%s", (int)strcspn(group, "."), group, name);
}

void *allocate(size_t count, size_t item_bytes) {
    void *memory = calloc(count ? count : 1, item_bytes);
    if (!memory) abort();
    return memory;
}

/* ---- Reports --------------------------------------------------------------------------------- */

void set_subject(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(now.subject, sizeof now.subject, format, arguments);
    va_end(arguments);
    now.variant[0] = '\0';
    now.subject_failures = now.variant_failures = 0;
    const bool is_quick = suite.on_gpu && !suite.small && !strstr(suite.device.name, "Emulated");
    alarm(is_quick ? GPU_HANG_SECONDS : CPU_HANG_SECONDS);
}

void set_variant(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(now.variant, sizeof now.variant, format, arguments);
    va_end(arguments);
    now.variant_failures = 0;
}

static bool is_worth_showing(void) {
    if (now.shown_count == VARIANTS_PER_TEST) return false;
    char *kernel = now.shown[now.shown_count];
    snprintf(kernel, sizeof *now.shown, "%.*s", (int)strcspn(now.variant, " "), now.variant);
    for (int i = 0; i < now.shown_count && now.subject_failures; i++)
        if (strcmp(now.shown[i], kernel) == 0) return false;
    now.shown_count++;
    return true;
}

static void print_failure(const char *format, va_list arguments) {
    if (!now.variant_failures) now.is_shown = is_worth_showing();
    now.failures++, now.subject_failures++;
    if (now.variant_failures++ >= LINES_PER_VARIANT || !now.is_shown) return;
    printf("  [%s] %s%s", now.subject, now.variant, now.variant[0] ? ": " : "");
    vprintf(format, arguments);
    putchar('\n');
}

void report_failure(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    flockfile(stdout);
    print_failure(format, arguments);
    funlockfile(stdout);
    va_end(arguments);
}

/* Safe in a signal handler. */
static _Noreturn void stop(const char *why, const char *detail) {
    const char *parts[] = {"STOP ",     now.test, " [", now.subject, "] ",
                           now.variant, ": ",     why,  detail,      "\n"};
    FOR_EACH (part, parts) {
        if (write(STDOUT_FILENO, *part, strlen(*part)) < 0) break;
    }
    _exit(EXIT_FAILURE);
}

static void on_signal(int number) { stop(number == SIGALRM ? "hangs" : "crashed", ""); }

/* A kernel's fault makes every later call in the process fail. */
bool check_status(wm_status status, const char *call) {
    if (status == WM_DEVICE_ERROR && wm_sync(suite.context, NULL) != WM_OK)
        stop("the GPU is lost: ", wm_last_error());
    return CHECK(status == WM_OK, "%.*s: %.300s", (int)strcspn(call, "("), call, wm_last_error());
}

bool check_refusal(wm_status status, wm_status expected, const char *cause) {
    return CHECK(status == expected && strstr(wm_last_error(), cause),
                 "status %d and \"%.200s\", not %d and \"%s\"", status,
                 status == WM_OK ? "" : wm_last_error(), expected, cause);
}

void skip_test(const char *why) {
    printf("skip          %s: %s\n", now.test, why);
    now.skipped = true;
}

bool has_gigabytes(int wanted) {
    if (suite.device.memory_bytes >> 30 >= wanted) return true;
    skip_test("the device has too little memory");
    return false;
}

static void add_run(score *s, bool passed) { s->runs++, s->failures += !passed; }

void tally_kernel(const wm_kernel_info *kernel, bool passed) {
    const char *name = kernel->name;
    struct kernel_tally *tally = kernels;
    while (tally < kernels + kernel_count && strcmp(tally->name, name) != 0) tally++;
    if (tally == kernels + kernel_count) {
        if (kernel_count++ == MOST_KERNELS) abort();
        snprintf(tally->name, sizeof tally->name, "%s", name);
    }
    add_run(&tally->all, passed);
    if (kernel->strategy != WM_STRATEGY_AUTO) add_run(&tally->gated, passed);
    if (kernel->cluster > 1) add_run(&tally->clustered, passed);
    if (kernel->split > 1) add_run(&tally->split, passed);
}

static void print_summary(int ran, int failed, double seconds) {
    int runs = 0;
    for (const struct kernel_tally *tally = kernels; tally < kernels + kernel_count; tally++) {
        runs += tally->all.runs;
        if (tally->all.failures)
            printf("%s: %d/%d wrong (gated %d/%d, clustered %d/%d, split %d/%d)\n", tally->name,
                   tally->all.failures, tally->all.runs, tally->gated.failures, tally->gated.runs,
                   tally->clustered.failures, tally->clustered.runs, tally->split.failures,
                   tally->split.runs);
    }
    printf("%d of %d tests passed in %.1f s, checking %d runs of %zu kernels\n", ran - failed, ran,
           seconds, runs, kernel_count);
}

/* ---- Running --------------------------------------------------------------------------------- */

static bool run_test(const test *t) {
    now.test = t->name;
    now.failures = now.shown_count = 0;
    now.skipped = false;
    set_subject("%s", strchr(t->name, '/') + 1);
    const double start = omp_get_wtime();
    t->run();
    CHECK_OK(wm_sync(suite.context, NULL));
    if (now.skipped && !now.failures) return true;
    printf("%s %5.2f s  %s", now.failures ? "FAIL" : "ok  ", omp_get_wtime() - start, t->name);
    if (now.failures) printf(" (%d failures)", now.failures);
    putchar('\n');
    return !now.failures;
}

/* A name is a group, a test, or a pattern for group/test. */
static bool select_tests(const char *name) {
    bool found = false;
    for (test *t = tests; t < tests + test_count; t++) {
        const size_t group_length = strcspn(t->name, "/");
        if (fnmatch(name, t->name, 0) == 0 || strcmp(name, t->name + group_length + 1) == 0 ||
            (strlen(name) == group_length && strncmp(name, t->name, group_length) == 0))
            found = t->named = true;
    }
    return found;
}

static bool is_wanted(const test *t, bool any_named) {
    return (t->named || !any_named) && t->flags & (suite.on_gpu ? CUDA : CPU) &&
           (!suite.small || t->flags & SMALL);
}

static int run_tests(bool any_named) {
    const wm_context_options options = {.struct_size = sizeof options,
                                        .device = suite.on_gpu ? WM_DEVICE_CUDA : WM_DEVICE_CPU};
    const wm_status status = wm_context_create(&options, &suite.context);
    if (status != WM_OK) {
        printf("%s: %s\n", status == WM_NO_DEVICE ? "skipped" : "failed", wm_last_error());
        return status == WM_NO_DEVICE ? EXIT_SKIPPED : EXIT_FAILURE;
    }
    suite.device.struct_size = sizeof suite.device;
    if (!CHECK_OK(wm_context_info(suite.context, &suite.device))) return EXIT_FAILURE;
    suite.portable_gpu = strcmp(suite.device.architecture, "sm80") == 0;
    const double start = omp_get_wtime();
    int ran = 0, failed = 0;
    memory_open();
    for (const test *t = tests; t < tests + test_count; t++) {
        if (!is_wanted(t, any_named)) continue;
        failed += !run_test(t);
        ran += !now.skipped;
    }
    memory_close();
    wm_context_destroy(suite.context);
    if (!ran) {
        puts("skipped: none of these tests is for this device");
        return EXIT_SKIPPED;
    }
    print_summary(ran, failed, omp_get_wtime() - start);
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}

static int usage(const char *argument) {
    fprintf(
        stderr,
        "\"%s\" is no option, device, group or test\n"
        "usage: warpmul-tests [--device cpu|cuda] [--list] [--small] [--seed N] [NAME...]\n"
        "  --small  a short run on exactly sized allocations, for a sanitizer\n"
        "  --seed   other cases for the tests that draw theirs; the default is 0\n"
        "  NAME     a group, a test or group/test, as --list prints them; the last may hold *\n",
        argument);
    return EXIT_USAGE;
}

int main(int argc, char **argv) {
    bool list = false, any_named = false;
    for (int i = 1; i < argc; i++) {
        if (strcmp(argv[i], "--list") == 0) {
            list = true;
        } else if (strcmp(argv[i], "--small") == 0) {
            suite.small = true;
        } else if (strcmp(argv[i], "--seed") == 0 && i + 1 < argc) {
            suite.seed = strtoull(argv[++i], NULL, 0);
        } else if (strcmp(argv[i], "--device") == 0 && i + 1 < argc) {
            suite.on_gpu = strcmp(argv[++i], "cuda") == 0;
            if (!suite.on_gpu && strcmp(argv[i], "cpu") != 0) return usage(argv[i]);
        } else {
            if (!select_tests(argv[i])) return usage(argv[i]);
            any_named = true;
        }
    }
    if (list) {
        for (const test *t = tests; t < tests + test_count; t++)
            if (is_wanted(t, any_named)) puts(t->name);
        return EXIT_SUCCESS;
    }
    setenv("WARPMUL_CACHE", "off", 1); /* the user's winners would reorder the candidates */
    setvbuf(stdout, NULL, _IOLBF, 0);
    signal(SIGALRM, on_signal);
    if (!SANITIZED) signal(SIGSEGV, on_signal); /* its own report says more */
    if (omp_get_max_threads() > MOST_THREADS) omp_set_num_threads(MOST_THREADS);
    /* Freed memory stays in the heap: fresh pages would cost more than most references. */
    mallopt(M_MMAP_MAX, 0);
    mallopt(M_TRIM_THRESHOLD, -1);
    return run_tests(any_named);
}
