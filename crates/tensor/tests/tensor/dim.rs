use pellucid_tensor::{Dim, Symbol};
use proptest::prelude::*;

fn size(name: &str) -> Dim {
    Symbol::size(name).into()
}

#[test]
fn equal_sizes_are_equal_expressions() {
    let (b, s) = (size("b"), size("s"));
    assert_eq!((&b * (&s + 1) * 384).div_floor(&((&s + 1) * 12)), &b * 32);
    assert_eq!((&s * 2 + 3).div_floor(&2.into()), &s + 1);
    assert_eq!(s.minimum(&i64::MAX.into()), s);
    assert_eq!(s.minimum(&512.into()).broadcast(&s), s);
    assert_eq!(s.broadcast(&b).broadcast(&s), b.broadcast(&s));
    assert_eq!((&b * &s * 2 - &s + 1).to_string(), "2*b*s-s+1");
}

#[test]
fn overflow_has_no_value() {
    assert_eq!(Dim::from(i64::MAX) + 1, Dim::Overflow);
    assert_eq!((size("n") * i64::MAX).eval(&|_| Some(2)), None);
}

/// An expression beside its value where n = 7, m = 1 and $k = -3.
fn expression() -> impl Strategy<Value = (Dim, i64)> {
    let leaf = prop_oneof![
        (-6i64..7).prop_map(|value| (value.into(), value)),
        Just((size("n"), 7)),
        Just((size("m"), 1)),
        Just((Symbol::signed("k").into(), -3)),
    ];
    leaf.prop_recursive(4, 16, 2, |inner| {
        (inner.clone(), inner, 0..7).prop_map(|((a, x), (b, y), op)| match op {
            0 => (a + b, x + y),
            1 => (a - b, x - y),
            2 => (a * b, x * y),
            3 if y != 0 => (a.div_floor(&b), (x as f64 / y as f64).floor() as i64),
            4 if y != 0 => (a.div_ceil(&b), (x as f64 / y as f64).ceil() as i64),
            5 => (a.maximum(&b), x.max(y)),
            _ => (a.minimum(&b), x.min(y)),
        })
    })
}

proptest! {
    #[test]
    fn simplifying_keeps_the_value((dim, value) in expression()) {
        let value_of = |symbol: &Symbol| Some(match &*symbol.name { "n" => 7, "m" => 1, _ => -3 });
        prop_assert_eq!(dim.eval(&value_of), Some(value));
        prop_assert_eq!(dim.substitute(&|symbol| value_of(symbol).map(Dim::from)), value.into());
        prop_assert!((dim.bounds().0..=dim.bounds().1).contains(&value.into()));
    }
}

#[test]
fn a_product_of_many_sums_keeps_its_value() {
    let sum = |i: i32| size(&format!("a{i}")) + size(&format!("b{i}")) - 1;
    let product: Dim = (0..12).map(sum).product();
    assert_eq!(product.eval(&|_| Some(2)), Some(3i64.pow(12)));
    assert_eq!(product.div_floor(&sum(0)).eval(&|_| Some(2)), Some(3i64.pow(11)));
}
