/* The products that bench/gemm times. */
#include "gemm.h"

const struct gemm_case gemm_cases[] = {
    {"square", 2048, 2048, 2048, .output = TSR_BF16},
    {"square", 4096, 4096, 4096, .output = TSR_BF16},
    {"square", 8192, 8192, 8192, .output = TSR_BF16},
    {"square", 2048, 2048, 2048, .output = TSR_F32},
    {"square", 4096, 4096, 4096, .output = TSR_F32},
    {"square", 8192, 8192, 8192, .output = TSR_F32},

    /* 8192 split nine ways, and the nearest K that suits cuBLASLt. */
    {"shards", 8192, 8192, 911, .output = TSR_F32},
    {"shards", 8192, 8192, 910, .output = TSR_F32},
    {"shards", 8192, 8192, 912, .output = TSR_F32},
    {"shards", 1024, 8192, 911, .output = TSR_F32},
    {"shards", 1024, 8192, 912, .output = TSR_F32},

    {"fused", 4096, 4096, 4096, TSR_BF16, .fused = true},
    {"fused", 8192, 3072, 768, TSR_BF16, .fused = true},
    {"fused", 2048, 8192, 2048, TSR_BF16, .fused = true},

    /* M counts tokens. GPT-2 keeps its layers' weights as K x N, and the others as N x K. */
    {"transformers", 8192, 2304, 768, TSR_BF16, false, false}, /* GPT-2: attention's input */
    {"transformers", 8192, 3072, 768, TSR_BF16, false, false}, /* its MLP */
    {"transformers", 8192, 768, 3072, TSR_BF16, false, false},
    {"transformers", 1024, 768, 3072, TSR_BF16, false, false},
    {"transformers", 1024, 50257, 768, TSR_BF16, true, false}, /* its vocabulary */
    {"transformers", 4096, 1024, 1024, TSR_BF16, true, false}, /* BERT large */
    {"transformers", 4096, 4096, 1024, TSR_BF16, true, false},
    {"transformers", 512, 1024, 4096, TSR_BF16, true, false},
    {"transformers", 4096, 12288, 4096, TSR_BF16, true, false}, /* Llama 2 7B */
    {"transformers", 4096, 11008, 4096, TSR_BF16, true, false},
    {"transformers", 4096, 4096, 11008, TSR_BF16, true, false},
    {"transformers", 2048, 32000, 4096, TSR_BF16, true, false},
    {"transformers", 2048, 1280, 8192, TSR_BF16, true, false}, /* an eighth of Llama 3 70B */
    {"transformers", 2048, 8192, 3584, TSR_BF16, true, false},
    {"transformers", 1, 4096, 4096, TSR_BF16, true, false}, /* Llama 2 7B, decoding */
    {"transformers", 16, 11008, 4096, TSR_BF16, true, false},
    {"transformers", 32, 4096, 11008, TSR_BF16, true, false},
    {"transformers", 64, 12288, 4096, TSR_BF16, true, false},
    {"transformers", 128, 14336, 4096, TSR_BF16, true, false}, /* Llama 3 8B, decoding */
    {"transformers", 256, 4096, 14336, TSR_BF16, true, false},
    {0},
};
