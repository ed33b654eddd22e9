#!/bin/bash
# Prints what Nsight Compute counts for each kernel of patterns.ptx. h100.csv is from version 2025.3.1 on an H100.
set -euo pipefail
cd "$(dirname "$0")"
built=$(mktemp -d)
trap 'rm -rf "$built"' EXIT
nvcc launch.cu -o "$built/launch" -lcuda
metrics=$(echo l1tex__data_bank_conflicts_pipe_lsu_mem_shared.sum l1tex__t_{requests,sectors}_pipe_lsu_mem_global_op_{atom,ld,red,st}.sum)
ncu --clock-control none --csv --page raw --metrics "${metrics// /,}" "$built/launch" | grep '^"' |
    awk -F '","' -v wanted="$metrics" '
        NR == 1 { for (i = 1; i <= NF; i++) column[$i] = i; count = split(wanted, names, " ") }
        NR != 2 {
            row = $column["Kernel Name"]
            for (i = 1; i <= count; i++) { value = $column[names[i]]; gsub(",", "", value); row = row "," value }
            print row
        }'
