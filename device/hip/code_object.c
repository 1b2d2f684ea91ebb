/* See code_object.h. */
#include "device/hip/code_object.h"

#include "base/memory.h"

#include <elf.h>

enum { METADATA_NOTE = 32 };

/* ---- MessagePack ---- */

struct reader {
    const unsigned char *at, *end;
};

struct item {
    enum { ITEM_OTHER, ITEM_NUMBER, ITEM_TEXT, ITEM_ARRAY, ITEM_MAP } kind;
    uint64_t value; /* a number, a text's length, or a count of elements or of pairs */
    const char *text;
};

static uint64_t take_number(struct reader *in, int size) {
    uint64_t value = 0;
    for (; size && in->at < in->end; size--)
        value = value << 8 | *in->at++;
    return value;
}

/* Reads an item, but not the members of an array or a map. */
static struct item take_item(struct reader *in) {
    int tag = (int)take_number(in, 1);
    struct item item = {ITEM_OTHER, 0, NULL};
    if (tag < 0x80) return (struct item){ITEM_NUMBER, (uint64_t)tag, NULL};
    if (tag < 0xa0) return (struct item){tag < 0x90 ? ITEM_MAP : ITEM_ARRAY, tag & 0xf, NULL};
    if (tag >= 0xca && tag <= 0xd3) /* floats, and then unsigned and signed integers */
        return (struct item){ITEM_NUMBER, take_number(in, 1 << (tag & 3)), NULL};
    if (tag >= 0xdc && tag <= 0xdf)
        return (struct item){tag < 0xde ? ITEM_ARRAY : ITEM_MAP, take_number(in, 2 << (tag & 1)),
                             NULL};
    if (tag < 0xc0) item = (struct item){ITEM_TEXT, tag & 0x1f, NULL};
    if (tag >= 0xd9 && tag <= 0xdb)
        item = (struct item){ITEM_TEXT, take_number(in, 1 << (tag - 0xd9)), NULL};
    if (item.value > (uint64_t)(in->end - in->at)) item.value = (uint64_t)(in->end - in->at);
    item.text = (const char *)in->at;
    in->at += item.value;
    return item;
}

static void skip_value(struct reader *in) {
    for (uint64_t left = 1; left && in->at < in->end; left--) {
        struct item item = take_item(in);
        left += item.kind == ITEM_MAP ? 2 * item.value : item.kind == ITEM_ARRAY ? item.value : 0;
    }
}

static bool starts_with(struct item item, const char *text) {
    return item.kind == ITEM_TEXT && item.value >= strlen(text) &&
           !memcmp(item.text, text, strlen(text));
}

static bool is_text(struct item item, const char *text) {
    return item.value == strlen(text) && starts_with(item, text);
}

/* Where a key's value is in a map. If it has none, the reader is at its end, and gives zeros. */
static struct reader member(struct reader map, const char *key) {
    for (uint64_t left = take_item(&map).value; left && map.at < map.end; left--) {
        if (is_text(take_item(&map), key)) return map;
        skip_value(&map);
    }
    return (struct reader){map.end, map.end};
}

static struct item item_of(struct reader map, const char *key) {
    struct reader value = member(map, key);
    return take_item(&value);
}

/* ---- ELF ---- */

static Elf64_Phdr segment_of(const char *image, int index) {
    Elf64_Ehdr file;
    Elf64_Phdr segment = {.p_type = PT_NULL};
    memcpy(&file, image, sizeof file);
    if (index < file.e_phnum)
        memcpy(&segment, image + file.e_phoff + (size_t)index * file.e_phentsize, sizeof segment);
    return segment;
}

size_t code_object_size(const void *image) {
    Elf64_Ehdr file;
    if (strncmp(image, ELFMAG, SELFMAG) != 0) return 0;
    memcpy(&file, image, sizeof file);
    size_t size = file.e_shoff + (size_t)file.e_shnum * file.e_shentsize;
    for (int s = 0; s < file.e_phnum; s++) {
        Elf64_Phdr segment = segment_of(image, s);
        size = (size_t)max64((int64_t)size, (int64_t)(segment.p_offset + segment.p_filesz));
    }
    return file.e_machine == EM_AMDGPU ? size : 0;
}

static struct reader metadata_of(const char *image) {
    Elf64_Phdr segment;
    for (int s = 0; (segment = segment_of(image, s)).p_type != PT_NULL; s++)
        for (size_t at = 0; segment.p_type == PT_NOTE && at < segment.p_filesz;) {
            Elf64_Nhdr note;
            memcpy(&note, image + segment.p_offset + at, sizeof note);
            at += sizeof note + round_up(note.n_namesz, 4);
            const unsigned char *start = (const unsigned char *)image + segment.p_offset + at;
            if (note.n_type == METADATA_NOTE) return (struct reader){start, start + note.n_descsz};
            at += round_up(note.n_descsz, 4);
        }
    return (struct reader){NULL, NULL};
}

static void read_kernel(struct reader map, struct code_object_kernel *kernel) {
    *kernel = (struct code_object_kernel){
        .vgprs = (int)item_of(map, ".vgpr_count").value,
        .agprs = (int)item_of(map, ".agpr_count").value,
        .sgprs = (int)item_of(map, ".sgpr_count").value,
        .vgpr_spills = (int)item_of(map, ".vgpr_spill_count").value,
        .sgpr_spills = (int)item_of(map, ".sgpr_spill_count").value,
        .shared = (int)item_of(map, ".group_segment_fixed_size").value,
        .scratch = (int)item_of(map, ".private_segment_fixed_size").value,
        .most_threads = (int)item_of(map, ".max_flat_workgroup_size").value,
        .warp = (int)item_of(map, ".wavefront_size").value};
    struct reader args = member(map, ".args");
    for (uint64_t left = take_item(&args).value; left && args.at < args.end; left--) {
        if (!starts_with(item_of(args, ".value_kind"), "hidden_") &&
            kernel->arg_count++ < TSR_MAX_KERNEL_ARGS)
            kernel->arg_sizes[kernel->arg_count - 1] = item_of(args, ".size").value;
        skip_value(&args);
    }
}

bool code_object_find(const void *image, const char *name, struct code_object_kernel *kernel) {
    if (!code_object_size(image)) return false;
    struct reader kernels = member(metadata_of(image), "amdhsa.kernels");
    for (uint64_t left = take_item(&kernels).value; left && kernels.at < kernels.end; left--) {
        if (is_text(item_of(kernels, ".name"), name)) {
            read_kernel(kernels, kernel);
            return true;
        }
        skip_value(&kernels);
    }
    return false;
}
