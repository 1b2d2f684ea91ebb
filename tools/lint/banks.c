/* Finds bank conflicts by running a kernel's PTX for its first warp.
 *
 * Each instruction runs once, in the order of the text, so a loop has one iteration. Only integers
 * are computed. A branch on the thread's number splits the lanes, and both ways of any other branch
 * run. What is the same in every lane but is not known, such as an argument, is taken to be zero:
 * adding it to all addresses leaves their conflicts as they are. */
#include <ctype.h>
#include <stdio.h>

#include "tools/lint/lint.h"

enum { LANES = 32, BANKS = 32, WORD = 4, WIDEST = 16, MOST_OPERANDS = 160 };

#define EACH_LANE(lane, mask)                                                                      \
    for (int lane = 0; lane < LANES; lane++)                                                       \
        if ((mask) >> lane & 1)

enum certainty { EXACT_VALUE, ASSUMED_VALUE, UNKNOWN_VALUE };

struct value {
    enum certainty certainty;
    uint64_t at[LANES];
};

struct access {
    struct value address;
    uint32_t lanes; /* none, once it has been merged into another */
    int size, line;
    bool writes, may_merge;
};

struct instruction {
    const char *opcode;
    char *operands[MOST_OPERANDS], *address; /* the results come first */
    int operand_count, result_count;
    uint32_t lanes;
};

struct warp {
    struct table names; /* a struct value for each register, label and place in the source */
    uint32_t active;
    int line;
    VEC(struct access) accesses; /* since the last label, branch or barrier */
    struct usage *usage;
};

/* ---- Values ---- */

static struct value *named(struct warp *w, const char *name) {
    struct digest key = digest_string(DIGEST_EMPTY, name);
    struct value *value = table_find(&w->names, key);
    if (value) return value;
    table_insert(&w->names, key, value = NEW(struct value));
    value->certainty = ASSUMED_VALUE;
    return value;
}

static struct value ramp(uint64_t first, uint64_t step) {
    struct value value = {EXACT_VALUE, {0}};
    EACH_LANE(lane, ~0U)
    value.at[lane] = first + step * (uint64_t)lane;
    return value;
}

static struct value value_of(struct warp *w, const char *word) {
    return isdigit((unsigned char)*word) || *word == '-' ? ramp(strtoull(word, NULL, 0), 0)
                                                         : *named(w, word);
}

static bool varies(const struct value *value, uint32_t lanes) {
    EACH_LANE(lane, lanes)
    if (value->at[lane] != value->at[__builtin_ctz(lanes)]) return true;
    return value->certainty == UNKNOWN_VALUE;
}

/* An address is a name, with an optional "+OFFSET". */
static struct value address_of(struct warp *w, char *text) {
    struct value address = value_of(w, strsep(&text, "+"));
    EACH_LANE(lane, text ? ~0U : 0)
    address.at[lane] += strtoull(text, NULL, 0);
    return address;
}

/* ---- Conflicts ---- */

/* The banks serve 128 bytes' worth of lanes at a time. Lanes that want one word share it. */
static int ways_of(const struct access *access) {
    int group = BANKS * WORD / (int)max64(access->size, WORD), most = 1;
    for (int first = 0; first < LANES; first += group) {
        uint32_t words[BANKS][LANES], lanes = access->lanes & ~0U >> (LANES - group) << first;
        int counts[BANKS] = {0};
        EACH_LANE(lane, lanes) {
            uint32_t word = (uint32_t)access->address.at[lane] / WORD, bank = word % BANKS;
            int seen = 0;
            while (seen < counts[bank] && words[bank][seen] != word)
                seen++;
            if (seen == counts[bank]) words[bank][counts[bank]++] = word;
            most = (int)max64(most, counts[bank]);
        }
    }
    return most;
}

static bool may_merge(const struct access *a, const struct access *b) {
    if (!a->may_merge || !b->may_merge || a->size != b->size || a->lanes != b->lanes ||
        a->writes != b->writes)
        return false;
    EACH_LANE(lane, a->lanes)
    if (a->address.at[lane] % (2 * (uint64_t)a->size) ||
        (uint32_t)(b->address.at[lane] - a->address.at[lane]) != (uint32_t)a->size)
        return false;
    return a->lanes;
}

static void add_conflict(struct usage *usage, struct conflict found) {
    VEC_EACH(known, &usage->conflicts)
        if (known->site.line == found.site.line && known->writes == found.writes) {
            known->ways = (int)max64(known->ways, found.ways);
            return;
        }
    VEC_PUSH(&usage->conflicts, found);
}

/* The assembler merges accesses to adjacent, aligned words into wider ones. */
static void count_accesses(struct warp *w) {
    for (int size = WORD; size < WIDEST; size *= 2)
        VEC_EACH(a, &w->accesses)
            VEC_EACH(b, &w->accesses)
                if (a->size == size && may_merge(a, b)) a->size *= 2, b->lanes = 0;
    VEC_EACH(access, &w->accesses) {
        if (!access->lanes) continue;
        w->usage->accesses++;
        if (access->address.certainty == UNKNOWN_VALUE)
            w->usage->unknown_accesses++;
        else if (ways_of(access) > 1)
            add_conflict(w->usage, (struct conflict){
                                       {.line = access->line}, ways_of(access), access->writes});
    }
    w->accesses.count = 0;
}

/* ---- Instructions ---- */

static bool is(const struct instruction *i, const char *name) {
    size_t length = strlen(name);
    return !strncmp(i->opcode, name, length) && (!i->opcode[length] || i->opcode[length] == '.');
}

/* The number that follows a part of the opcode, as in ".v4", or else 1. */
static int count_after(const struct instruction *i, const char *part) {
    for (const char *at = i->opcode; (at = strstr(at, part)); at++)
        if (isdigit((unsigned char)at[strlen(part)]))
            return (int)strtol(at + strlen(part), NULL, 10);
    return 1;
}

/* The opcode's last part, as in "s32" or "pred". */
static const char *type_of(const struct instruction *i) {
    const char *dot = strrchr(i->opcode, '.');
    return dot && dot[1] ? dot + 1 : "pred";
}

static int bits_of(const struct instruction *i) {
    const char *type = type_of(i);
    long bits = strtol(type + strcspn(type, "0123456789"), NULL, 10);
    return (int)min64(max64(bits, 1) << (strstr(type, "x2") != NULL), 8 * WIDEST);
}

/* TMA and WGMMA have swizzles of their own, and are left out. */
static void note_access(struct warp *w, const struct instruction *i, const struct value *address) {
    struct access access = {*address, i->lanes, .line = w->line, .writes = *i->opcode != 'l'};
    if (is(i, "ldmatrix") || is(i, "stmatrix")) {
        access.size = WIDEST;
        access.lanes &= ~0U >> (LANES - min64(8 * max64(count_after(i, ".x"), 1), LANES));
    } else if ((is(i, "cp.async.ca") || is(i, "cp.async.cg")) && i->operand_count > 1) {
        access.size = (int)value_of(w, i->operands[1]).at[0];
    } else if (is(i, "ld") || is(i, "st") || is(i, "atom") || is(i, "red")) {
        access.size = bits_of(i) / 8 * count_after(i, ".v");
        access.may_merge = (is(i, "ld") || is(i, "st")) && !strstr(i->opcode, ".volatile");
    }
    if (access.size > 0 && access.size <= WIDEST) VEC_PUSH(&w->accesses, access);
}

static uint64_t low_bits(uint64_t count) {
    return count < 64 ? (UINT64_C(1) << count) - 1 : UINT64_MAX;
}

/* `how` starts with the name of a comparison, such as "le". */
static bool compare(const char *how, __int128 a, __int128 b) {
    const char *holding = a == b ? "eq le ls ge hs" : a < b ? "ne lt lo le ls" : "ne gt hi ge hs";
    return strstr(holding, (char[]){how[0], how[1], 0});
}

/* Computes one lane's result. Returns false for any instruction that is not listed here. */
static bool compute(const struct instruction *i, const uint64_t *given, uint64_t *result) {
    bool is_signed = *type_of(i) == 's';
    uint64_t bits = (uint64_t)bits_of(i), x[2];
    for (int o = 0; o < 2; o++) {
        x[o] = given[o] & low_bits(bits);
        if (is_signed && bits < 64 && x[o] >> (bits - 1)) x[o] |= ~low_bits(bits);
    }
    uint64_t a = x[0], b = x[1], c = given[2], shift = (uint64_t)min64((uint32_t)b, 63);
    __int128 p = is_signed ? (int64_t)a : (__int128)a, q = is_signed ? (int64_t)b : (__int128)b;
    uint64_t high =
        (uint64_t)((unsigned __int128)p * (unsigned __int128)q >> (bits < 64 ? bits : 64));
    uint64_t field = low_bits(given[3] & 255) << (c & 63);
    // clang-format off
    if      (is(i, "mov") || is(i, "cvt") || is(i, "cvta")) *result = a;
    else if (is(i, "add"))    *result = a + b;
    else if (is(i, "sub"))    *result = a - b;
    else if (is(i, "neg"))    *result = 0 - a;
    else if (is(i, "mul.hi")) *result = high;
    else if (is(i, "mad.hi")) *result = high + c;
    else if (is(i, "mul"))    *result = a * b;
    else if (is(i, "mad"))    *result = a * b + c;
    else if (is(i, "div"))    *result = q ? (uint64_t)(p / q) : 0;
    else if (is(i, "rem"))    *result = q ? (uint64_t)(p % q) : 0;
    else if (is(i, "min"))    *result = p < q ? a : b;
    else if (is(i, "max"))    *result = p < q ? b : a;
    else if (is(i, "shl"))    *result = a << shift;
    else if (is(i, "shr"))    *result = (uint64_t)(p >> shift);
    else if (is(i, "and"))    *result = a & b;
    else if (is(i, "or"))     *result = a | b;
    else if (is(i, "xor"))    *result = a ^ b;
    else if (is(i, "not"))    *result = ~a;
    else if (is(i, "selp"))   *result = c & 1 ? a : b;
    else if (is(i, "bfi"))    *result = (b & ~field) | (a << (c & 63) & field);
    else if (is(i, "bfe") && !is_signed) *result = a >> shift & low_bits(c);
    else if (is(i, "setp") && i->operand_count == 3) *result = compare(i->opcode + 5, p, q);
    else return false;
    // clang-format on
    return true;
}

static bool scales(const struct instruction *i) {
    return is(i, "mul") || is(i, "mad") || is(i, "div") || is(i, "rem") || is(i, "shl");
}

static struct value result_of(struct warp *w, const struct instruction *i, bool address_varies) {
    struct value x[4] = {0}, result = {0};
    bool any_varies = address_varies || is(i, "ldmatrix");
    int count = i->operand_count - i->result_count;
    for (int o = 0; o < count; o++) {
        struct value *operand = &x[min64(o, 3)];
        *operand = value_of(w, i->operands[i->result_count + o]);
        any_varies |= varies(operand, i->lanes);
        result.certainty = (enum certainty)max64(result.certainty, operand->certainty);
    }
    bool is_computed = i->result_count == 1 && !strstr(i->opcode, ".f") &&
                       !strstr(i->opcode, ".bf") && (count == 1 || !is(i, "mov"));
    EACH_LANE(l, is_computed ? i->lanes : 0)
    is_computed =
        compute(i, (uint64_t[]){x[0].at[l], x[1].at[l], x[2].at[l], x[3].at[l]}, &result.at[l]);
    if (!is_computed) return (struct value){any_varies ? UNKNOWN_VALUE : ASSUMED_VALUE, {0}};
    /* A pitch that is only assumed would decide the conflicts. */
    for (int o = 0; o < 2 && scales(i); o++)
        if (x[o].certainty && !varies(&x[o], i->lanes) && varies(&x[!o], i->lanes))
            result.certainty = UNKNOWN_VALUE;
    return result;
}

/* `is_sure` says that exactly the instruction's lanes pass its guard. */
static void run_instruction(struct warp *w, struct instruction *i, bool is_sure) {
    if (is(i, "bra") || is(i, "ret") || is(i, "exit")) {
        count_accesses(w);
        if (i->operand_count) named(w, i->operands[0])->at[0] |= i->lanes;
        if (is_sure) w->active &= ~i->lanes;
        return;
    }
    if (is(i, "bar") || is(i, "barrier")) count_accesses(w);
    struct value address = i->address ? address_of(w, i->address) : ramp(0, 0);
    if (i->address && strstr(i->opcode, ".shared")) note_access(w, i, &address);
    struct value result = result_of(w, i, varies(&address, i->lanes));
    for (int r = 0; r < i->result_count && i->lanes; r++) {
        struct value *to = named(w, i->operands[r]);
        to->certainty = result.certainty;
        EACH_LANE(lane, i->lanes)
        to->at[lane] = result.at[lane];
    }
}

/* ---- Reading the text ---- */

static char *next_word(char **text, const char *separators) {
    char *word;
    while ((word = strsep(text, separators)) && !*word)
        continue;
    return word;
}

/* The results are the first operand, which may be a list, unless that is an address. */
static void read_operands(struct instruction *i, char *text) {
    text += strspn(text, " \t");
    const char *results_end = text + (*text == '[' ? 0 : strcspn(text, *text == '{' ? "}" : ","));
    for (char *word; i->operand_count < MOST_OPERANDS && (word = next_word(&text, " \t,{}]|"));) {
        if (*word == '[' && !i->address) {
            i->address = word[1] ? word + 1 : next_word(&text, " \t]");
            continue;
        }
        i->result_count += word < results_end;
        i->operands[i->operand_count++] = word;
    }
}

/* A label's value holds the lanes that have branched to it. */
static void run_statement(struct warp *w, char *text) {
    char *word = next_word(&text, " \t{}");
    for (; word && word[strlen(word) - 1] == ':'; word = next_word(&text, " \t{}")) {
        word[strlen(word) - 1] = '\0';
        count_accesses(w);
        w->active |= (uint32_t)named(w, word)->at[0];
        if (!w->active) w->active = ~0U;
    }
    struct instruction i = {word, .lanes = w->active};
    bool is_sure = true;
    if (word && *word == '@') {
        bool is_negated = word[1] == '!';
        const struct value *guard = named(w, word + 1 + is_negated);
        is_sure = guard->certainty == EXACT_VALUE && varies(guard, w->active);
        EACH_LANE(lane, is_sure ? w->active : 0)
        if ((guard->at[lane] & 1) == is_negated) i.lanes &= ~(1U << lane);
        i.opcode = next_word(&text, " \t");
    }
    if (!i.opcode || !isalpha((unsigned char)*i.opcode)) return;
    if (text) read_operands(&i, text);
    run_instruction(w, &i, is_sure);
}

/* In ".loc 1 20 5, function_name f, inlined_at 1 446 5", the kernel's own line is that of the
 * place 1 446 5, which an earlier directive has given. */
static void read_place(struct warp *w, char *place) {
    const char *caller = strstr(place, "inlined_at ");
    place[strcspn(place, ",")] = '\0';
    const char *own = caller ? caller + strlen("inlined_at ") : place;
    w->line = caller ? (int)named(w, own)->at[0] : 0;
    if (!w->line) w->line = (int)strtol(own + strcspn(own, " "), NULL, 10);
    named(w, place)->at[0] = (uint64_t)w->line;
}

void find_conflicts(const char *ptx, struct usage *usage) {
    char *entry = memory_format(".entry %s(", usage->name);
    const char *start = strstr(ptx, entry), *end = start ? strstr(start, "\n\n}\n") : NULL;
    free(entry);
    if (!start) return;
    char *text = memory_format("%.*s", (int)(end ? end - start : (long)strlen(start)), start);
    struct warp w = {.active = ~0U, .usage = usage};
    *named(&w, "%tid.x") = *named(&w, "%laneid") = ramp(0, 1);
    *named(&w, "%ntid.x") = ramp((uint64_t)usage->threads, 0);
    for (char *rest = text, *line; (line = strsep(&rest, "\n"));) {
        char *comment = strstr(line, "//");
        if (comment) *comment = '\0';
        if (!strncmp(line, "\t.loc\t", 6))
            read_place(&w, line + 6);
        else
            for (char *statement; (statement = strsep(&line, ";"));)
                run_statement(&w, statement);
    }
    count_accesses(&w);
    table_clear(&w.names, table_free_value, NULL);
    VEC_FREE(&w.accesses);
    free(text);
}
