/* Treats users' names and files as UTF-8, although they may hold any bytes. */
#pragma once

#include <stdio.h>

/* Returns the size of the character at `text`, or 0 if it is malformed or the string has ended. */
int text_character_size(const char *text);

/* Returns the size of the byte order mark with which some editors start a file: 3, or 0 for none.
 */
size_t text_mark_size(const char *text);

/* Writes the inside of a JSON string. Each byte that is not UTF-8 becomes a question mark. */
void text_put_json(FILE *out, const char *text);
