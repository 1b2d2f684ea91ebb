/* A program that the build runs. It prints the source of the precompiled loops, from the table and
 * the preludes that generated code uses. evaluate.c calls them. */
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

#define EACH_LOOP(f, type)                                                                         \
    for (int f = 1; f < FN_COUNT; f++)                                                             \
        for (const struct type *type = types; type < types + sizeof types / sizeof *types; type++) \
            if (functions[f].flags >> type->kind & 1)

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

int main(void) {
    puts("#include \"base/vectors.h\"\n"
         "#include \"compiler/backends/prelude/cpu.h\"\n"
         "#include \"compiler/backends/prelude/scalar.h\"");
    EACH_LOOP(f, type) print_loop(f, type);
    printf("\nvoid (*const precompiled_loops[%d][%d])(void *, const void *const *, long) = {\n",
           FN_COUNT, DTYPE_COUNT);
    EACH_LOOP(f, type)
    printf("    [%d][%d] = %s_loop_%s,\n", f, (int)type->dtype, functions[f].name, type->name);
    puts("};");
    return fflush(stdout) != 0;
}
