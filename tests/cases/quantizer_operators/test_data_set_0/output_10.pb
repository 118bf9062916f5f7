B
gemm_floatJõ¬
@L…"À7Àn?·?=—œÀ¼;‰?