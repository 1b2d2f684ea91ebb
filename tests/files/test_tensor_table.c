/* Telling files apart, the safetensors header, and finding tensors in it. */
#include "io/tensors/safetensors.h"
#include "tests/files/fixtures.h"

#define TENSOR(type, shape, offsets)                                                               \
    "{'dtype':'" type "','shape':" shape ",'data_offsets':" offsets "}"
#define BYTE(offsets) TENSOR("U8", "[1]", offsets)
#define NOTHING TENSOR("U8", "[0]", "[0,0]")

static struct tensor_table table;
static struct error error;

static int forget(void **state) {
    (void)state;
    tensor_table_free(&table);
    return 0;
}

/* From a block of exactly that size, so that a sanitizer sees a read past the end. */
static tsr_status parse_bytes(const void *bytes, size_t size) {
    void *exact = memory_clone(bytes, size);
    tensor_table_free(&table);
    tsr_status status = tensor_table_parse(&table, exact, size, (int64_t)size, &error);
    free(exact);
    return status;
}

static tsr_status parse(const char *header, size_t data_size) {
    struct bytes file = safetensors_bytes(header, NULL, data_size);
    tsr_status status = parse_bytes(file.at, file.size);
    free(file.at);
    return status;
}

static void assert_fails(tsr_status status, const char *reason) {
    assert_int_equal(status, TSR_ERROR_FILE);
    assert_contains(error.text, reason);
}

static tsr_status find(const char *name) {
    const struct tensor_entry *entry = tensor_table_select(&table, name, &error);
    return entry ? tensor_entry_check(entry, &error) : error.status;
}

static void assert_tensor(const char *name, tsr_dtype type, const char *shape, int64_t offset) {
    assert_int_equal(find(name), TSR_OK);
    struct file_layout layout = tensor_table_lookup(&table, name)->layout;
    assert_int_equal(layout.type, type);
    assert_string_equal(coords_text(&layout.shape).text, shape);
    assert_int_equal(layout.offset, offset);
}

static void test_any_order_and_spacing(void **state) {
    (void)state;
    static const char header[] =
        " {'z' : {'shape':[2, 3], 'extra':null, 'data_offsets':[9, 21], 'dtype':'BF16'},\n"
        "'__metadata__':{'k':'v'},"
        "'\\u00e9':{'dtype':'F64','shape':[],'data_offsets':[1,9]},"
        "'':{'dtype':'BOOL','shape':[1],'data_offsets':[0,1]},"
        "'none':{'dtype':'I16','shape':[5000000000,0],'data_offsets':[1,1]}}  \n";
    int64_t start = 8 + sizeof header - 1;
    assert_int_equal(parse(header, 21), TSR_OK);
    assert_tensor("z", TSR_BF16, "(2, 3)", start + 9);
    assert_tensor("é", TSR_F64, "()", start + 1);
    assert_tensor("", TSR_BOOL, "(1)", start);
    assert_tensor("none", TSR_I16, "(5000000000, 0)", start + 1);
    assert_int_equal(table.metadata.count, 1);
    assert_string_equal(table.metadata.at->value, "v");
    assert_int_equal(parse("{'__metadata__':null}", 0), TSR_OK);
}

static void test_foreign_tensors_spoil_no_others(void **state) {
    (void)state;
    assert_int_equal(parse("{'q':{'dtype':'F8_E8M0','shape':[2],'data_offsets':[0,2]},"
                           "'deep':{'dtype':'U8','shape':[1,1,1,1,1,1,1,1,2],'data_offsets':[2,4]},"
                           "'a':{'dtype':'U8','shape':[1],'data_offsets':[4,5]}}",
                           5),
                     TSR_OK);
    assert_int_equal(find("a"), TSR_OK);
    assert_fails(find("q"), "\"F8_E8M0\", which no region can hold");
    assert_fails(find("deep"), "has 9 dimensions");

    tsr_file_contents *contents = tensor_table_contents(&table, false);
    assert_int_equal(contents->tensor_count, 3);
    for (int i = 0; i < 3; i++)
        assert_int_equal(contents->tensors[i]->dtype, i ? 0 : TSR_U8);
    free(contents);
}

static void test_damage(void **state) {
    (void)state;
    static const struct {
        const char *header;
        size_t size;
        const char *reason;
    } cases[] = {
        {"{'a':", 0, "JSON parser"},
        {"{'\xff':1}", 0, "JSON parser"},
        {"{} x", 0, "JSON parser"},
        {" []", 0, "not a JSON object"},
        {"{'a':" NOTHING ",'a':" NOTHING "}", 0, "duplicate"},
        {"{'a\\n':1}", 0, "tensor \"a?\" has no \"dtype\""},
        {"{'__metadata__':[]}", 0, "not an object"},
        {"{'__metadata__':{'step':1}}", 0, "\"step\" of __metadata__ is not a string"},
        {"{'a':" TENSOR("U8", "1", "[0,1]") "}", 1, "\"shape\""},
        {"{'a':" TENSOR("U8", "[-1]", "[0,1]") "}", 1, "\"shape\""},
        {"{'a':" TENSOR("U8", "[1.0]", "[0,1]") "}", 1, "\"shape\""},
        {"{'a':" TENSOR("U8", "[4294967296,4294967296]", "[0,0]") "}", 0, "\"shape\""},
        {"{'a':" TENSOR("F64", "[2305843009213693952]", "[0,0]") "}", 0, "\"shape\""},
        {"{'a':" TENSOR("F32", "[3]", "[0,8]") "}", 8, "8 bytes, but its shape and type need 12"},
        {"{'a':" BYTE("[1,0]") "}", 1, "\"data_offsets\""},
        {"{'a':" BYTE("[-1,0]") "}", 1, "\"data_offsets\""},
        {"{'a':" BYTE("[0,1,2]") "}", 1, "\"data_offsets\""},
        {"{'a':" BYTE("[9223372036854775806,9223372036854775807]") "}", 1, "\"data_offsets\""},
        {"{'a':" BYTE("[0,1]") ",'b':" BYTE("[0,1]") "}", 1, "overlap"},
        {"{'a':" BYTE("[0,1]") ",'b':" BYTE("[3,4]") "}", 4, "2 bytes before tensor \"b\""},
        {"{'a':" BYTE("[0,1]") "}", 2, "too long"},
    };
    for (size_t c = 0; c < COUNT_OF(cases); c++)
        assert_fails(parse(cases[c].header, cases[c].size), cases[c].reason);

    struct bytes file = safetensors_bytes("{'a':" TENSOR("F32", "[3]", "[0,12]") "}", NULL, 12);
    for (size_t size = 1; size < file.size; size++)
        assert_fails(parse_bytes(file.at, size), "truncated");
    file.at[3] = 0x10;
    assert_fails(parse_bytes(file.at, file.size), "the limit is 33554432");
    free(file.at);
}

static void test_other_files(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"", "empty"},
        {"PK\3\4rest", ".npz"},
        {"\x80\4\x95rest", "pickle"},
        {"\x1f\x8b\x08", "gzip"},
        {"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "git lfs pull"},
        {"<!doctype html>", "web page"},
        {"{\n  \"metadata\": {", "index"},
        {"1,2,3\n4,5,6\n", "not a .npy, .npz or safetensors file"},
    };
    for (size_t c = 0; c < COUNT_OF(cases); c++)
        assert_fails(parse_bytes(cases[c][0], strlen(cases[c][0])), cases[c][1]);
}

static void test_lengths_that_spell_other_files(void **state) {
    (void)state;
    static const size_t lengths[] = {0x0280, 0x8b1f, 0x0a7b, 0x227b};
    for (size_t i = 0; i < COUNT_OF(lengths); i++) {
        char *header = memset(NEW_ARRAY(char, lengths[i] + 1), ' ', lengths[i]);
        header[0] = '{';
        header[1] = '}';
        assert_int_equal(parse(header, 0), TSR_OK);
        free(header);
    }
}

static void test_missing_names(void **state) {
    (void)state;
    assert_int_equal(parse("{}", 0), TSR_OK);
    assert_fails(find("a"), "it has no tensors");
    assert_int_equal(parse("{'b':" NOTHING ",'a':" NOTHING "}", 0), TSR_OK);
    assert_fails(find("c"), "no tensor \"c\", only \"a\", \"b\"");
    assert_fails(find(NULL), "2 tensors, so name one with .tensor: \"a\", \"b\"");

    assert_int_equal(parse("{'a':" NOTHING ",'b':" NOTHING ",'c':" NOTHING ",'d':" NOTHING
                           ",'model.h.0.bias':" NOTHING ",'model.h.1.bias':" NOTHING
                           ",'model.h.1.weight':" NOTHING "}",
                           0),
                     TSR_OK);
    assert_fails(find("model.h.1.wieght"), "the nearest of its 7 is \"model.h.1.weight\"");
    assert_fails(find("h.1.bias"), "is \"model.h.1.bias\"");
    char long_name[1000] = {[0 ... 998] = 'x'};
    assert_fails(find(long_name), "xxx...\"; the nearest");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_any_order_and_spacing),
        cmocka_unit_test(test_foreign_tensors_spoil_no_others),
        cmocka_unit_test(test_damage),
        cmocka_unit_test(test_other_files),
        cmocka_unit_test(test_lengths_that_spell_other_files),
        cmocka_unit_test(test_missing_names),
    };
    return cmocka_run_group_tests(tests, NULL, forget);
}
