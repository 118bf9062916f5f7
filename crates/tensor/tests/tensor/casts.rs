use pellucid_tensor::{DType, Tensor};

#[test]
fn a_number_just_above_a_tie_rounds_up() {
    for (dtype, unit) in [(DType::BF16, 1.0 / 128.0), (DType::F16, 1.0 / 1024.0)] {
        let tie = 1.0f32 + unit / 2.0;
        let rounded = Tensor::vector(vec![tie, tie.next_up()]).cast(dtype);
        assert_eq!(rounded.to_f64(), [1.0, f64::from(1.0 + unit)], "{dtype}");
    }
}
