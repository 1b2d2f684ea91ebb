/* A program that the build runs. It prints the source of the precompiled loops, from the table and
 * the preludes that generated code uses. loops.h describes them. */
#include "compiler/tile/functions.h"

#define FUNCTION_ROW(NAME, ...) [FN_##NAME] = {__VA_ARGS__},
static const struct tile_function_info functions[FN_COUNT] = {TILE_FUNCTIONS(FUNCTION_ROW)};

static const struct type {
    const char *name;
    tsr_dtype dtype;
    enum dtype_kind kind;
    size_t size;
} types[] = {{"bool", TSR_BOOL, KIND_BOOL, 1},   {"i8", TSR_I8, KIND_SIGNED, 1},
             {"i16", TSR_I16, KIND_SIGNED, 2},   {"i32", TSR_I32, KIND_SIGNED, 4},
             {"i64", TSR_I64, KIND_SIGNED, 8},   {"u8", TSR_U8, KIND_UNSIGNED, 1},
             {"u16", TSR_U16, KIND_UNSIGNED, 2}, {"u32", TSR_U32, KIND_UNSIGNED, 4},
             {"u64", TSR_U64, KIND_UNSIGNED, 8}, {"f32", TSR_F32, KIND_REAL, 4},
             {"f64", TSR_F64, KIND_REAL, 8}};

#define EACH_TYPE(each)                                                                            \
    for (const struct type *each = types; each < types + sizeof types / sizeof *types; each++)
#define EACH_LOOP(f, type)                                                                         \
    for (int f = 1; f < FN_COUNT; f++)                                                             \
    EACH_TYPE(type) if (functions[f].flags >> type->kind & 1)

static void print_loop(int f, const struct type *type) {
    const struct tile_function_info *info = &functions[f];
    printf("\n%s static void %s_loop_%s(void *to, const void *const *from, long count) {\n",
           type->kind == KIND_REAL ? "FOR_EACH_WIDTH" : "", info->name, type->name);
    for (int o = 0; o < info->arity; o++)
        printf("    const %s *in%d = from[%d];\n", f == FN_WHERE && !o ? "bool" : type->name, o, o);
    printf("    SIMD for (long i = 0; i < count; i++) {\n");
    for (int o = 0; o < info->arity; o++)
        printf("        __auto_type x%d = in%d[i];\n", o, o);
    printf("        ((%s *)to)[i] = ", info->flags & GIVES_BOOL ? "bool" : type->name);
    tile_function_print(stdout, info, type->kind, type->size, type->name,
                        (const char *[]){"x0", "x1", "x2"});
    printf(";\n    }\n}\n");
}

static void print_folds(int f, const struct type *type) {
    const char *name = functions[f].name, *T = type->name;
    printf("\nINLINE %s %s_of_%s(%s x0, %s x1) {\n    return ", T, name, T, T, T);
    tile_function_print(stdout, &functions[f], type->kind, type->size, T,
                        (const char *[]){"x0", "x1"});
    const char *attribute = type->kind == KIND_REAL ? "FOR_EACH_WIDTH" : "";
    printf(";\n}\nDEFINE_FOLDS(%s_of_%s, %s, %s)\n", name, T, T, attribute);
    if (f == FN_ADD && type->kind == KIND_REAL) printf("DEFINE_PRODUCT(%s)\n", T);
    if (f == FN_ADD) printf("DEFINE_DOTS(%s, %s)\n", T, attribute);
}

/* The integer for a real that is out of range is arbitrary, but never undefined. */
static void print_conversion(const struct type *to, const struct type *from) {
    const char *value = to->kind == KIND_BOOL ? "x != 0"
                        : to->kind == KIND_REAL || from->kind != KIND_REAL
                            ? "x"
                            : "x >= 0x1p63 && x < 0x1p64 ? (u64)x : x >= -0x1p63 && x < 0x1p63 ? "
                              "(i64)x : 1UL << 63";
    printf("\nstatic void %s_from_%s(void *to, const void *const *from, long count) {\n"
           "    const %s *in = *from;\n"
           "    SIMD for (long i = 0; i < count; i++) {\n"
           "        __auto_type x = in[i];\n"
           "        ((%s *)to)[i] = %s;\n    }\n}\n",
           to->name, from->name, from->name, to->name, value);
}

static void print_table(const char *kind, const char *infix, unsigned flags) {
    printf("\n%s_loop *const precompiled_%ss[%d][%d] = {\n", kind, kind, FN_COUNT, DTYPE_COUNT);
    EACH_LOOP(f, type) {
        if ((functions[f].flags & flags) != flags) continue;
        printf("    [%d][%d] = %s_%s_%s%s%s,\n", f, (int)type->dtype, functions[f].name, infix,
               type->name, flags ? "_" : "", flags ? kind : "");
    }
    puts("};");
}

int main(void) {
    puts("#include \"base/vectors.h\"\n"
         "#include \"compiler/backends/prelude/cpu.h\"\n"
         "#include \"compiler/backends/prelude/scalar.h\"\n"
         "#include \"compiler/graph/loop_bodies.h\"\n"
         "#include \"compiler/graph/loops.h\"");
    EACH_LOOP(f, type) {
        print_loop(f, type);
        if (functions[f].flags & FOLDS) print_folds(f, type);
    }
    EACH_TYPE(to) EACH_TYPE(from) print_conversion(to, from);
    print_table("map", "loop", 0);
    print_table("fold", "of", FOLDS);
    print_table("scan", "of", FOLDS);
    printf("\nmap_loop *const precompiled_conversions[%d][%d] = {\n", DTYPE_COUNT, DTYPE_COUNT);
    EACH_TYPE(to) EACH_TYPE(from) {
        printf("    [%d][%d] = %s_from_%s,\n", (int)to->dtype, (int)from->dtype, to->name,
               from->name);
    }
    printf("};\n\nproduct_loop *const precompiled_products[2][%d] = {\n", DTYPE_COUNT);
    EACH_TYPE(type) {
        if (type->kind == KIND_BOOL) continue;
        if (type->kind == KIND_REAL)
            printf("    [0][%d] = product_%s,\n", (int)type->dtype, type->name);
        printf("    [1][%d] = dots_%s,\n", (int)type->dtype, type->name);
    }
    puts("};");
    return fflush(stdout) != 0;
}
