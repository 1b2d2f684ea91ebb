/* Checking UTF-8, and escaping it for JSON. */
#include "base/text.h"

#include <string.h>
#include <unistr.h>

int text_character_size(const char *text) {
    int size = u8_strmblen((const uint8_t *)text);
    return size < 0 ? 0 : size;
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
