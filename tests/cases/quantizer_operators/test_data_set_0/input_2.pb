BaJ
¸JŠëF¹(R÷k