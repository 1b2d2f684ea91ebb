/* The random tasks' body as an OpenCL kernel. The addresses in the work mean nothing here, so each
 * operand's two are parameters as well. */
#define EACH_OPERAND(X) X(0) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9) X(10) X(11)
#define PARAMETERS(o) , __global char *data##o, long data_at##o, __global char *runs##o, long runs_at##o
#define ADDRESSES(o)                                                                               \
    copy.work.operands[o].view.data = data##o + data_at##o;                                        \
    copy.work.operands[o].elements.runs = (__global const tsr_range *)(runs##o + runs_at##o);

__kernel void work_kernel(__constant long *words EACH_OPERAND(PARAMETERS)) {
    union {
        long words[sizeof(struct work) / sizeof(long)];
        struct work work;
    } copy;
    for (size_t w = 0; w < sizeof copy / sizeof(long); w++)
        copy.words[w] = words[w];
    EACH_OPERAND(ADDRESSES)
    work_run(&copy.work);
}
