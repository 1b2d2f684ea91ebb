/* The names that the manual's fragments use without declaring them. A fragment's own declarations
 * hide these. PAGE_name is defined for the page that the fragment is on. */
#include <tsr_kernels.h>
#include <tsr_mapper.h>

#ifdef __CUDACC__
__global__ void scale(tsr_view x);
extern unsigned blocks;
#else
extern tsr_runtime *rt;
extern tsr_call *call;
extern tsr_mesh *mesh;
extern tsr_region *a, *b, *c, *w, *y, *bias, *weights, *layers[], *particles;
extern tsr_partition *blocks, *pieces, *tiles, *near[2], *own[2];
extern tsr_task *stepper, *solve, *multiply;
extern int n, k, count, now, steps, rank, local_rank;
extern double far, mine[];
extern const char TRANSPOSE[];

struct model {
    double resistance;
};

#ifdef PAGE_regions
extern tsr_view x;
#else
extern tsr_region *x;
#endif

tsr_status step_on_cpu(tsr_call *), step_on_gpu(tsr_call *);
tsr_status factor_by_columns(tsr_call *);
void keep_nearer(void *to, const void *from, int64_t count);
void set_up(tsr_partition *, tsr_region *), advance(tsr_partition *, tsr_region *);
int cudaSetDevice(int device);

#ifdef PAGE_mpi
#include <mpi.h>
extern MPI_Comm comm;
#endif
#endif
