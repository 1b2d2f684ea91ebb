/* Checking UTF-8, and escaping it for JSON. */
#include "base/text.h"

#include <string.h>

int text_character_size(const char *text) {
    static const unsigned least[] = {0, 0, 0x80, 0x800, 0x10000};
    const unsigned char *at = (const unsigned char *)text;
    if (*at < 0x80) return 1;
    int size = *at < 0xc0 ? 0 : *at < 0xe0 ? 2 : *at < 0xf0 ? 3 : *at < 0xf8 ? 4 : 0;
    unsigned code = *at & 0x7fU >> size;
    for (int i = 1; i < size; i++) {
        if ((at[i] & 0xc0) != 0x80) return 0;
        code = code << 6 | (at[i] & 0x3f);
    }
    return code < least[size] || code > 0x10ffff || (code >= 0xd800 && code < 0xe000) ? 0 : size;
}

size_t text_mark_size(const char *text) {
    return strncmp(text, "\xef\xbb\xbf", 3) ? 0 : 3;
}

void text_put_json(FILE *out, const char *text) {
    for (int size; *text; text += size ? size : 1) {
        size = text_character_size(text);
        if (!size)
            fputc('?', out);
        else if (*text == '"' || *text == '\\')
            fprintf(out, "\\%c", *text);
        else if ((unsigned char)*text < ' ')
            fprintf(out, "\\u%04x", *text);
        else
            fwrite(text, 1, (size_t)size, out);
    }
}
