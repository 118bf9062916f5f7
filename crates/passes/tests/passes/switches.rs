use pellucid_passes::{OptLimit, PASSES, PassFilter};

#[test]
fn a_filter_prints_as_it_parses() {
    for text in ["", "gelu", "casts,views", "-casts,-views"] {
        assert_eq!(text.parse::<PassFilter>().unwrap().to_string(), text);
    }
    let (only, but): (PassFilter, PassFilter) = ("gelu".parse().unwrap(), "-gelu".parse().unwrap());
    assert!(only.allows("gelu") && !only.allows("silu"));
    assert!(!but.allows("gelu") && but.allows("silu"));
}

#[test]
fn without_its_only_pass_a_filter_allows_none() {
    let none = "gelu".parse::<PassFilter>().unwrap().without("gelu");
    let none: PassFilter = none.to_string().parse().unwrap();
    assert!(!PASSES.iter().any(|pass| none.allows(pass.name)));
}

#[test]
fn a_limit_prints_as_it_parses() {
    for text in ["", "0", "12", "casts=0:views=3"] {
        assert_eq!(text.parse::<OptLimit>().unwrap().to_string(), text);
    }
}

#[test]
fn an_unknown_pass_lists_all() {
    let errors =
        ["gleu".parse::<PassFilter>().unwrap_err(), "gleu=1".parse::<OptLimit>().unwrap_err()];
    for message in errors.map(|error| error.to_string()) {
        assert!(message.contains("gleu") && PASSES.iter().all(|pass| message.contains(pass.name)));
    }
}

#[test]
fn malformed_values_are_refused() {
    for text in ["gelu,-silu", "-gelu,silu", "-", "gelu silu"] {
        assert!(text.parse::<PassFilter>().is_err(), "{text}");
    }
    for text in ["-1", "1.5", "many", "gelu=", "gelu=1:2", "gelu=1:gelu=2", "99999999999999999999"]
    {
        assert!(text.parse::<OptLimit>().is_err(), "{text}");
    }
}
