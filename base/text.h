/* Users' names and files as UTF-8, which they need not be. */
#pragma once

#include <stdio.h>

/* Of the well-formed character that starts here, or 0. */
int text_character_size(const char *text);

/* The bytes to skip of the byte order mark with which some editors start a file: 3, or 0. */
size_t text_mark_size(const char *text);

/* What goes between the quotes of a JSON string. Each stray byte becomes a question mark. */
void text_put_json(FILE *out, const char *text);
