/* A program whose task or operator throws. It prints what it sees of that afterwards.
 * Usage: thrower worker|program|effect|serves|fold|within standard|derived|int|rethrown */
#include <atomic>
#include <cstdio>
#include <stdexcept>
#include <string>
#include <thread>
#include <tsr_runtime.h>

struct detail {
    virtual ~detail() = default;
    int code = 0;
};

/* Its std::exception is not at its start. */
struct bad_cell : detail, std::out_of_range {
    bad_cell() : std::out_of_range("cell 7") {
    }
};

static std::string where, what;
static std::thread::id program;
static std::atomic<int> destroyed;

static void throw_exception() {
    struct local {
        ~local() {
            destroyed++;
        }
    } local;
    if (what == "int") throw 7;
    if (what == "derived") throw bad_cell();
    if (what == "rethrown") std::rethrow_exception(std::make_exception_ptr(bad_cell()));
    throw std::runtime_error("no pivot");
}

static tsr_status step(tsr_call *) {
    bool on_program = std::this_thread::get_id() == program;
    if (where == "within" && on_program) {
        try {
            throw_exception();
        } catch (...) {
        }
    } else if (where == "effect" || where == (on_program ? "program" : "worker")) {
        throw_exception();
    }
    return TSR_OK;
}

static bool serves(tsr_call *) {
    throw_exception();
    return true;
}

static void fold(void *, const void *, int64_t) {
    throw_exception();
}

#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

static void launch(tsr_runtime *rt) {
    tsr_region *x = tsr_region_create(rt, .name = "x", .dtype = TSR_F64, .shape = TSR_SHAPE(4));
    tsr_variant variant = {};
    variant.cpu = step;
    if (where == "serves") variant.serves = serves;
    tsr_task *task = tsr_task_create(rt, .name = "step", .variants = TSR_VARIANTS(variant),
                                     .effects = where == "effect");
    double values[4] = {};
    if (where == "fold") {
        tsr_op op = tsr_op_create(rt, .name = "mix", .identity = TSR_VALUE(*values), .fold = fold);
        tsr_index_launch(rt, .task = task, .access = TSR_ACCESS(TSR_REDUCE(x, op)),
                         .grid = TSR_SHAPE(4));
    }
    for (int iteration = 0; where != "fold" && !destroyed && iteration < 1000000; iteration++)
        if (tsr_launch(rt, .task = task, .access = TSR_ACCESS(TSR_READ_WRITE(x)))) break;
    std::printf("read %d, ", tsr_region_read(x, values, sizeof values) == TSR_OK);
}

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    where = argv[1];
    what = argv[2];
    program = std::this_thread::get_id();
    tsr_runtime *rt = tsr_init();
    try {
        launch(rt);
    } catch (...) {
        std::printf("caught by main, ");
    }
    tsr_status status = tsr_finalize(rt);
    std::printf("unwound %d, in flight %d\n", destroyed > 0, std::uncaught_exceptions());
    return status != TSR_OK;
}
