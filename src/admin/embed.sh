#!/bin/sh
# Prints the C source of `assets` (see assets.h) for the files given.
set -eu

echo '#include "admin/assets.h"'
echo 'const struct asset assets[] = {'
for file; do
    printf '{"%s", {\n' "${file##*/}"
    od -An -v -to1 "$file" | sed 's/ /\\/g; s/.*/"&"/'
    printf ', %s}},\n' "$(wc -c <"$file")"
done
echo '{0}};'
