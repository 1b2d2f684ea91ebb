/* Shorthands for writing formulas. They add to a builder named `b`. */
#pragma once

#include "compiler/graph/graph.h"

#define INTEGER(value) expr_integer(b, value)
#define REAL(value) expr_real(b, value)
#define ADD(x, y) EXPR2(ADD, x, y)
#define SUB(x, y) EXPR2(SUBTRACT, x, y)
#define MUL(x, y) EXPR2(MULTIPLY, x, y)
#define DIV(x, y) EXPR2(DIVIDE, x, y)
#define NEG(x) EXPR1(NEGATIVE, x)
