#!/bin/sh
# embed.sh NAME FILE...: prints the C source of NAME, a list of assets (see asset.h).
set -eu

echo '#include "base/asset.h"'
echo "const struct asset $1[] = {"
shift
for file; do
    printf '{"%s", {\n' "${file##*/}"
    od -An -v -to1 "$file" | sed 's/ /\\/g; s/.*/"&"/'
    printf ', %s}},\n' "$(wc -c <"$file")"
done
echo '{0}};'
