#!/usr/bin/env bash
# Usage: man-page.sh TOOL PAGE
# The page, as a reader sees it, has the words of the tool's --help, in order.
set -euo pipefail
tool=$1 page=$2
command -v groff >/dev/null || { echo "skipped: there is no groff"; exit 77; }

warnings=$(groff -man -ww -Tutf8 -z "$page" 2>&1)
[[ ! $warnings ]] || { echo "$warnings"; exit 1; }

words() {
    tr -s ' \n' '\n' | grep -vxE '|Usage:|DESCRIPTION|—'
}
diff <("$tool" --help | words) <(groff -man -Tutf8 -P-cbou -rLL=2000n "$page" |
    sed '1,/^SYNOPSIS/d; /^SEE ALSO/,$d' | words)
