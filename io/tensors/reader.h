/* The tensors that a path names. The path may be a .npy, .npz or safetensors file, a model's index,
 * or a model's folder.
 *
 * Opening it lists the tensors' names. The header of a shard, or of an array in a .npz, is read
 * only when one of its tensors is asked for. So loading one tensor of a large model opens two
 * files. A reader works on one rank, and the caller compares the ranks' digests. */
#pragma once

#include "io/tensors/input_file.h"

struct shard {
    char *name; /* within the folder */
    struct input_file file;
    struct tensor_table table;
};

struct tensor_reader {
    struct tensor_table table;
    struct digest digest;   /* of all the headers that have been read */
    struct input_file file; /* the one file, the archive or the index */

    char *folder;               /* of a model */
    VEC(struct shard *) shards; /* those that have been opened */

    struct npz *npz;
    struct input_file unpacked; /* a temporary file with no name, for compressed arrays */
    int64_t unpacked_size;
};

/* reader_close must follow, even after an error. */
tsr_status reader_open(struct tensor_reader *reader, const char *path, struct error *error);
void reader_close(struct tensor_reader *reader);

/* Returns the complete entry of the named tensor, or of the only tensor if `name` is NULL. Returns
 * NULL if there is none, or if no region can hold it. */
struct tensor_entry *reader_find(struct tensor_reader *reader, const char *name,
                                 struct error *error);

/* Completes every entry. An array of a .npz that cannot be read is left without a type. A model
 * gets the metadata of its first shard. */
tsr_status reader_read_all(struct tensor_reader *reader, struct error *error);

/* If a tensor is compressed, unpacks it and points its entry at the result. */
tsr_status reader_unpack(struct tensor_reader *reader, struct tensor_entry *entry,
                         struct error *error);

/* Launches the tasks that load the call's tensors, whose entries are this reader's. */
tsr_status reader_load(struct tensor_reader *reader, const struct file_call *request);
