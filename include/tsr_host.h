/* The program's own memory and files. Include tsr_runtime.h, whose rules apply, rather than this
 * file. Each call takes one field (see tsr_fields), unless it says otherwise. */
#ifndef TSR_HOST_H
#define TSR_HOST_H

#include "tsr_access.h"
#include "tsr_view.h"

typedef struct tsr_future tsr_future;
typedef struct tsr_attachment tsr_attachment;
typedef struct tsr_lease tsr_lease;
struct CUstream_st;

/* ---- Values ----
 *
 * An array is dense and row-major, and has exactly the region's size; a sparse region's is packed.
 * With `.ranks = TSR_RANKS(r)`, every rank makes the call, but only rank r's array is used.
 *
 * Nothing is converted, so numbers of another C type than the field's are refused. To pass their
 * bits on purpose, cast the pointer to void *. Any numbers may be read into
 * unsigned integers, and a fill with zero suits every type. */

typedef struct tsr_write_desc {
    tsr_header header;
    tsr_value value TSR_ZERO_;
    tsr_list ranks TSR_ZERO_;
} tsr_write_desc;

typedef struct tsr_read_desc {
    tsr_header header;
    void *data TSR_ZERO_;
    size_t size TSR_ZERO_;
    tsr_list ranks TSR_ZERO_;
    size_t padding_ TSR_ZERO_;
} tsr_read_desc;

#define TSR_WRITE_DESC_(buffer, bytes, ...)                                                        \
    TSR_DESC_(tsr_write_desc, .value = TSR_BYTES(buffer, bytes), __VA_ARGS__)
#define TSR_READ_DESC_(buffer, bytes, ...)                                                         \
    TSR_DESC_(tsr_read_desc, .data = (buffer), .size = (size_t)(bytes),                            \
              __VA_ARGS__.padding_ = TSR_PADDING_AT_(buffer))

/* Sets every element to one value: tsr_region_fill(region, TSR_VALUE(x)). A struct whose padding is
 * not known cannot be compared between ranks, so all take rank 0's, and block until they have it.
 */
TSR_API_ tsr_status tsr_region_fill(tsr_region *region, const tsr_write_desc *desc);
#define tsr_region_fill(region, ...)                                                               \
    tsr_region_fill(region, TSR_DESC_(tsr_write_desc, .value = __VA_ARGS__))

/* tsr_region_write(region, array, size). The array is the same on every rank, and is copied before
 * the call returns. Structs cannot be compared between ranks, so only one rank's are used. */
TSR_API_ tsr_status tsr_region_write(tsr_region *region, const tsr_write_desc *desc);
#define tsr_region_write(region, ...) tsr_region_write(region, TSR_WRITE_DESC_(__VA_ARGS__, ))

/* tsr_region_read(region, array, size), on every rank. Blocks until the work behind it has ended.
 * A refused read leaves the array as it was. */
TSR_API_ tsr_status tsr_region_read(tsr_region *region, const tsr_read_desc *desc);
#define tsr_region_read(region, ...) tsr_region_read(region, TSR_READ_DESC_(__VA_ARGS__, ))

/* Like tsr_region_read, but returns at once. The array gets the values as they are at this call,
 * and belongs to the runtime until the future has been waited for. */
TSR_API_ tsr_future *tsr_region_read_async(tsr_region *region, const tsr_read_desc *desc);
#define tsr_region_read_async(region, ...)                                                         \
    tsr_region_read_async(region, TSR_READ_DESC_(__VA_ARGS__, ))

/* Blocks until the read has ended, even if an error stands, and frees the future. */
TSR_API_ tsr_status tsr_future_wait(tsr_future *future, tsr_site site);
#define tsr_future_wait(future) tsr_future_wait(future, TSR_SITE)

/* ---- Reading on one rank alone ----
 *
 *     tsr_region_replicate(loss);
 *     if (tsr_rank(rt) == 0) tsr_region_read_local(loss, &value, sizeof value);
 *
 * A dense region is *replicated* if every rank holds its values, or is due to receive them. It is
 * so after tsr_region_replicate, after a fill or write by all ranks, and after launches in which
 * every rank has computed a replica of it. That lasts until it is changed, or its copies are
 * dropped by tsr_region_drop_copies. A launch in which every rank reads all of it also replicates
 * it, but the runtime may drop those copies of a large region. */

/* Starts to send all of the region's fields to the ranks that lack them. Every rank calls it. */
TSR_API_ tsr_status tsr_region_replicate(tsr_region *region, tsr_site site);
#define tsr_region_replicate(region) tsr_region_replicate(region, TSR_SITE)

/* Local, and the same on every rank at the same place in the program. False for NULL. */
TSR_API_ bool tsr_region_is_replicated(const tsr_region *region);

/* Like tsr_region_read with no `.ranks`, but any ranks may call it, and the others do nothing. It
 * blocks until the work behind the values has ended on this rank. If the region is not replicated,
 * the job fails, with a message that says what to write instead. */
TSR_API_ tsr_status tsr_region_read_local(tsr_region *region, const tsr_read_desc *desc);
#define tsr_region_read_local(region, ...)                                                         \
    tsr_region_read_local(region, TSR_READ_DESC_(__VA_ARGS__, ))

/* ---- Giving memory back ----
 *
 * Every rank makes these calls, on any region, subregion or piece, with any of its fields. Launched
 * work still runs, and the memory is freed when that work has ended. These calls and later ones may
 * wait for that, so that the program does not run far ahead of the memory that it has given back.
 * Both are refused while a field is acquired. */

/* Says that the region's contents are no longer needed, and frees their memory on every rank and
 * GPU. Until they are written again, the elements read as zero, like those of a new region. */
TSR_API_ tsr_status tsr_region_discard(tsr_region *region, tsr_site site);
#define tsr_region_discard(region) tsr_region_discard(region, TSR_SITE)

/* Frees the copies that ranks have received of the region's elements. Each element stays on the
 * rank that last wrote it, and is sent again if it is read again. No value changes. */
TSR_API_ tsr_status tsr_region_drop_copies(tsr_region *region, tsr_site site);
#define tsr_region_drop_copies(region) tsr_region_drop_copies(region, TSR_SITE)

/* ---- Attached memory ---- */

typedef struct tsr_buffer {
    int64_t piece; /* its row-major number in the partition; 0 for a region */
    void *data;    /* its first element */
    /* Elements from one row (or column) to the next; by default, no padding. */
    int64_t pitch TSR_ZERO_;
} tsr_buffer;

#define TSR_BUFFERS(...) TSR_LIST_(tsr_buffer, __VA_ARGS__)
#define TSR_STRIDES(...) TSR_LIST_(tsr_coords, __VA_ARGS__)

typedef struct tsr_attach_desc {
    tsr_header header;
    /* TSR_RANKS(...), the same on every rank: the rank that has each piece's buffer. That rank
     * becomes the piece's home. */
    tsr_list ranks TSR_ZERO_;
    tsr_list
        buffers TSR_ZERO_;     /* this rank's alone: one for each of its pieces that is not empty */
    tsr_order order TSR_ZERO_; /* TSR_ROW_MAJOR, or TSR_COLUMN_MAJOR */
    bool on_gpu TSR_ZERO_;     /* they are memory of the rank's GPU */
    /* TSR_STRIDES(TSR_SHAPE(1, -8), ...), one for each buffer, in place of pitches and an order:
     * the elements from one index to the next along each dimension, as in DLPack. They may be
     * negative. Only in a read-only buffer may elements share their bytes. */
    tsr_list strides TSR_ZERO_;
    /* The stream that has any outstanding work on them. Tasks follow what it holds at this call. */
    struct CUstream_st *cuda_stream TSR_ZERO_;
    /* The buffers are never written. Until they are detached, calls that would change the field are
     * refused. The pieces must not overlap or repeat. */
    bool read_only TSR_ZERO_;
    /* Called with `user` once the buffers are the program's again, within the call that detaches
     * them. It may call only what a task may. */
    void (*on_detach)(void *user) TSR_ZERO_;
    void *user TSR_ZERO_;
} tsr_attach_desc;

/* Makes the program's buffers the storage of dense pieces, with no copy. The region takes the
 * buffers' values. Pieces may overlap only by a halo, for which a buffer provides space but no
 * values. Tasks that run on a buffer's rank and accept its layout use it in place, and other tasks
 * get copies. The call blocks until every rank has made it. The buffers belong to the runtime until
 * they are detached. Buffers that share a byte, with each other or with one that is still attached,
 * are refused unless both are read-only. */
TSR_API_ tsr_attachment *tsr_attach(tsr_target target, const tsr_attach_desc *desc);
#define tsr_attach(handle, ...)                                                                    \
    tsr_attach(TSR_TARGET(handle), TSR_DESC_(tsr_attach_desc, __VA_ARGS__))

/* Blocks until the buffers hold the final values, and returns them to the program. The region keeps
 * a copy. tsr_region_destroy and tsr_finalize also detach buffers, but keep no copy. All three
 * calls return the buffers even if an error stands. */
TSR_API_ tsr_status tsr_detach(tsr_attachment *attachment, tsr_site site);
#define tsr_detach(attachment) tsr_detach(attachment, TSR_SITE)

/* ---- Local pieces, in place ---- */

typedef struct tsr_lease_desc {
    tsr_header header;
    tsr_list access TSR_ZERO_; /* TSR_ACCESS(...) of one, to dense pieces; anything but REDUCE */
    tsr_list ranks TSR_ZERO_;  /* who gets each piece; by default, its home */
    /* With this stream, the call does not wait for the pieces to be ready, but makes the stream
     * wait. Later tasks follow what the stream holds when the lease ends, so it must last until
     * then. Without one, the program's work on the pieces must have ended by then. */
    struct CUstream_st *cuda_stream TSR_ZERO_;
    bool on_gpu TSR_ZERO_; /* lend them in the memory of the rank's GPU; a stream needs this */
} tsr_lease_desc;

#define TSR_LEASE_DESC_(one, ...) TSR_DESC_(tsr_lease_desc, .access = TSR_ACCESS(one), __VA_ARGS__)

/* tsr_acquire(rt, TSR_READ_WRITE(pieces)) blocks until this rank's pieces are ready, and lends them
 * to the program, row-major. Until they are released, calls that use the field are refused. A lease
 * with TSR_READ is shared: only calls that would change the field, or destroy it, are refused. */
TSR_API_ tsr_lease *tsr_acquire(tsr_runtime *rt, const tsr_lease_desc *desc);
#define tsr_acquire(rt, ...) tsr_acquire(rt, TSR_LEASE_DESC_(__VA_ARGS__, ))

/* Local. The lease's pieces are in ascending order. Past the last piece, the view is empty and the
 * piece's number is -1. A NULL lease has no pieces. */
TSR_API_ int64_t tsr_lease_count(const tsr_lease *lease);
TSR_API_ tsr_view tsr_lease_view(const tsr_lease *lease, int64_t i);
TSR_API_ int64_t tsr_lease_piece(const tsr_lease *lease, int64_t i); /* its row-major number */

/* Whether any of the handle's fields has a lease. Local, and the same on every rank at the same
 * place in the program. False for NULL. */
TSR_API_ bool tsr_region_is_acquired(const tsr_region *region);

/* Ends the lease, even if an error stands. */
TSR_API_ tsr_status tsr_release(tsr_lease *lease, tsr_site site);
#define tsr_release(lease) tsr_release(lease, TSR_SITE)

/* ---- Tensor files ----
 *
 * A file is NumPy's .npy, of one array, or safetensors or NumPy's .npz, of named tensors. A path
 * may also be a model's index file or folder, which names the tensors of all its shards. A load
 * goes by what the file holds. A save writes safetensors if the path ends in ".safetensors", and
 * otherwise .npy.
 *
 * A tensor has 0 to 8 dimensions. Its shape may differ from its region's if they have the same
 * number of elements, which then correspond in row-major order, as in NumPy's reshape.
 *
 * These calls take any fields of numbers, and each is one tensor. Given the name "a", a handle with
 * one field has the tensor "a", and one with several has "a.x", "a.y" and so on. Given none, its
 * tensors are named as its fields are. A sparse region's tensor is of its packed elements.
 * A file that is missing, damaged or cannot be written is refused with TSR_ERROR_FILE. */

typedef struct tsr_tensor {
    const char *name; /* UTF-8, or NULL */
    tsr_target target;
    tsr_coords shape TSR_ZERO_; /* these two are as in tsr_file_desc */
    bool scalar TSR_ZERO_;
} tsr_tensor;

typedef struct tsr_metadata {
    const char *key, *value; /* UTF-8 */
} tsr_metadata;

#define TSR_TENSOR(name, handle) TSR_MAKE_(tsr_tensor, name, TSR_TARGET(handle), {0, {0}}, false)
#define TSR_RESHAPED_TENSOR(name, handle, ...)                                                     \
    TSR_MAKE_(tsr_tensor, name, TSR_TARGET(handle), __VA_ARGS__, false)
#define TSR_TENSORS(...) TSR_LIST_(tsr_tensor, __VA_ARGS__)
#define TSR_METADATA(...) TSR_LIST_(tsr_metadata, __VA_ARGS__)

typedef struct tsr_file_desc {
    tsr_header header;
    const char *path TSR_ZERO_; /* the same on every rank */
    /* The name. With none, a file's only tensor is described, or loaded into a field "value". */
    const char *tensor TSR_ZERO_;
    tsr_list tensors TSR_ZERO_; /* TSR_TENSORS(TSR_TENSOR("w", w), ...), for the calls on several */
    tsr_list metadata TSR_ZERO_; /* TSR_METADATA({"format", "pt"}, ...), for a save */
    tsr_coords shape TSR_ZERO_;  /* for a save: the tensor's shape; by default the region's */
    bool scalar TSR_ZERO_;       /* for a save of one element: the tensor has no dimensions */
    bool as_stored TSR_ZERO_; /* describes and lists tensors with exactly their own types and shapes
                               */
} tsr_file_desc;

/* Gives the type and shape of a region that a tensor loads into without loss. That shape has 1 to 4
 * dimensions: a scalar's is (1), and further dimensions are merged into the first. The type is the
 * tensor's own, except that bool becomes u8, i16 and u16 become i32, and u32 becomes i64. With
 * `.as_stored`, neither is changed. Blocks until every rank has read the header. */
TSR_API_ tsr_status tsr_file_describe(tsr_runtime *rt, tsr_dtype *dtype, tsr_coords *shape,
                                      const tsr_file_desc *desc);
#define tsr_file_describe(rt, dtype, shape, ...)                                                   \
    tsr_file_describe(rt, dtype, shape, TSR_DESC_(tsr_file_desc, __VA_ARGS__))

typedef struct tsr_tensor_info {
    const char *name; /* NULL in a .npy file */
    tsr_dtype dtype;  /* 0 if no region can hold the tensor */
    tsr_coords shape;
} tsr_tensor_info;

/* This struct and tsr_tensor_info both grow at their end. */
typedef struct tsr_file_contents {
    const tsr_tensor_info *const *tensors; /* in order of name */
    int64_t tensor_count;
    const tsr_metadata *metadata;
    int64_t metadata_count;
} tsr_file_contents;

/* Like tsr_file_describe, for everything in a file. The result is one block, which the program
 * passes to free(). */
TSR_API_ tsr_file_contents *tsr_file_list(tsr_runtime *rt, const tsr_file_desc *desc);
#define tsr_file_list(rt, ...) tsr_file_list(rt, TSR_DESC_(tsr_file_desc, __VA_ARGS__))

/* What can be loaded:
 *  - .npy of versions 1 to 3, in C or Fortran order and either byte order, with a header of up
 *    to 1 MiB. Bytes after the array are ignored. Such a file takes one field and no name. The
 *    type "V2", which is how NumPy saves bfloat16, counts as bf16.
 *  - .npz, whose arrays are verified against their checksums. Every rank unpacks each compressed
 *    array that is asked for to a temporary file in $TMPDIR or /tmp, which needs room for it.
 *  - safetensors with a header of up to 32 MiB. The tensors may be in any order, but must fill
 *    the file with no gap or overlap.
 *  - A model's index: JSON of up to 32 MiB, whose "weight_map" gives each tensor's safetensors
 *    file. Those files must be inside the index's folder. A symbolic link may leave the folder
 *    only for the one that the index itself links to, as in Hugging Face's cache.
 *  - A model's folder. It stands for model.safetensors.index.json, or else model.safetensors, or
 *    else its only *.safetensors.index.json, or else all of its *.safetensors files.
 * A tensor of an unknown type, or of more than 8 dimensions, is refused only when it is asked for.
 * If a name is missing, the error gives the nearest one. Truncated files, Git LFS pointers,
 * pickles, pipes, structured arrays and strings are refused.
 *
 * Any number loads into a complex type, and any but a complex number into a floating type, rounded
 * to nearest. Bools and whole numbers load into an integer type only if it can hold every value of
 * their type.
 *
 * Given a region, one rank moves all of it. Given a partition, one task moves each piece, and a
 * piece that repeats along a mesh axis is moved once. Sparse pieces that overlap, and partitions
 * of a sparse region, are refused. A task uses a buffer of 512 KiB. It reads only its own bytes
 * and gaps of up to 512 bytes, and never writes another piece's bytes. A sparse piece takes one
 * write for each run of elements. Narrow columns are stored through a mapping on one host, but
 * take one write for each row on several. */

/* Sets a region from tensors with as many elements. Given a partition whose pieces do not overlap,
 * the rank of each piece reads only that piece, and what is in no piece stays as it is. Blocks
 * until the header is checked, and a checkpoint's checksums, but not until the data is loaded. */
TSR_API_ tsr_status tsr_load(tsr_target target, const tsr_file_desc *desc);
#define tsr_load(handle, ...) tsr_load(TSR_TARGET(handle), TSR_DESC_(tsr_file_desc, __VA_ARGS__))

/* A save first waits for all launched work. It writes .npy as version 1 in C order. That format has
 * no 8-bit floats, and safetensors has no complex128, so those are refused. In safetensors the
 * widest types come first, so that every tensor is aligned.
 *
 * A symbolic link at the path is followed, and stays. Other hard links keep the old contents. The
 * old file's mode and ACL are kept, and so are its owner and group where that is allowed. If the
 * group cannot be kept, the new group gains no access. A read-only file, a device or a pipe is
 * refused. */

/* Writes a region to a file. Given a partition, the rank of each piece writes that piece. The
 * pieces must cover the region, and may have halos. Blocks until the file is complete. If the call
 * fails, a file that was at the path is unchanged. */
TSR_API_ tsr_status tsr_save(tsr_target target, const tsr_file_desc *desc);
#define tsr_save(handle, ...) tsr_save(TSR_TARGET(handle), TSR_DESC_(tsr_file_desc, __VA_ARGS__))

/* tsr_load_tensors reads the header once, and checks every tensor before it loads any. */

/* Like tsr_load and tsr_save, for all of `.tensors` in one file. */
TSR_API_ tsr_status tsr_load_tensors(tsr_runtime *rt, const tsr_file_desc *desc);
TSR_API_ tsr_status tsr_save_tensors(tsr_runtime *rt, const tsr_file_desc *desc);
#define tsr_load_tensors(rt, ...) tsr_load_tensors(rt, TSR_DESC_(tsr_file_desc, __VA_ARGS__))
#define tsr_save_tensors(rt, ...) tsr_save_tensors(rt, TSR_DESC_(tsr_file_desc, __VA_ARGS__))

#endif
