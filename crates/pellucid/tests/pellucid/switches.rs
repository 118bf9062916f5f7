//! Switching optimization off, as a whole or in part.

use pellucid::{Model, OptLimit, OptimizeGuard, Options, Plan, optimize, set_optimize};

use crate::fixtures::{assert_near, compile, digit_images, digits};

fn plan(model: &Model) -> Plan {
    model.compile().unwrap().unwrap()
}

fn with(options: Options) -> Model {
    Model::new(&digits(), &options).unwrap()
}

#[test]
fn guards_nest_and_are_undone_by_a_panic() {
    assert!(optimize());
    {
        let _outer = OptimizeGuard::new(false);
        let panicked = std::panic::catch_unwind(|| {
            let _inner = OptimizeGuard::new(true);
            std::panic::resume_unwind(Box::new(optimize()))
        });
        assert_eq!(panicked.unwrap_err().downcast_ref(), Some(&true));
        assert!(!optimize());
    }
    assert!(optimize());
}

#[test]
fn the_setting_belongs_to_one_thread() {
    set_optimize(false);
    assert!(std::thread::spawn(optimize).join().unwrap());
    assert!(!optimize());
}

#[test]
fn a_warm_model_follows_the_setting_and_keeps_both_plans() {
    let (model, images) = (compile(&digits()), digit_images());
    let run = |model: &Model| model.run(&[("image", &images)]).unwrap();
    let (on, off) = (run(&model), run(&with(Options::new().optimize(false))));
    assert_ne!(on, off, "folding the batch norms changes some bits");
    for (setting, expected) in [(false, &off), (true, &on), (false, &off)] {
        set_optimize(setting);
        assert_eq!(&run(&model), expected);
        assert_eq!(model.compilations(), 2);
        assert_eq!(plan(&model).rewrites().is_empty(), !setting);
    }
}

#[test]
fn options_beat_the_setting() {
    for enabled in [true, false] {
        let _other = OptimizeGuard::new(!enabled);
        let rewrites = plan(&with(Options::new().optimize(enabled))).rewrites();
        assert_eq!(rewrites.is_empty(), !enabled);
    }
}

#[test]
fn a_limit_of_zero_equals_optimization_off() {
    let models = [Options::new().optimize(false), Options::new().opt_limit(OptLimit::first(0))];
    let [off, zero] = models
        .map(with)
        .map(|model| (plan(&model).kernels(), model.run(&[("image", &digit_images())]).unwrap()));
    assert_eq!(off, zero);
}

#[test]
fn each_limit_makes_the_first_rewrites_and_is_right() {
    let (all, images) = (plan(&compile(&digits())).rewrites(), digit_images());
    let expected = digits().interpret(&[("image", &images)]).unwrap();
    assert!(all.iter().map(|rewrite| rewrite.number).eq(1..=all.len()));
    for limit in 1..=all.len() {
        let model = with(Options::new().opt_limit(OptLimit::first(limit)));
        assert_eq!(plan(&model).rewrites(), all[..limit]);
        assert_near(
            &model.run(&[("image", &images)]).unwrap().tensors()[0],
            &expected.tensors()[0],
        );
    }
}

#[test]
fn each_pass_is_right_alone_and_removed() {
    let images = digit_images();
    let expected = digits().interpret(&[("image", &images)]).unwrap();
    for pass in pellucid::passes() {
        for (sign, alone) in [("", true), ("-", false)] {
            let model =
                with(Options::new().passes(format!("{sign}{}", pass.name).parse().unwrap()));
            let rewrites = plan(&model).rewrites();
            assert!(rewrites.iter().all(|rewrite| (rewrite.pass == pass.name) == alone));
            let outputs = model.run(&[("image", &images)]).unwrap();
            assert_near(&outputs.tensors()[0], &expected.tensors()[0]);
        }
    }
}
