//! Decision trees with every kind of test, as trees with one: whether an integer exceeds another.
//!
//! A float is compared by its *key*, an integer of the same order. A NaN has the least key in one
//! copy of the features and the greatest in another, and a test reads the copy that sends it the
//! right way. A test of equality or membership becomes a binary search.

use itertools::Itertools;

use crate::prelude::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Link {
    Branch(usize),
    Leaf(usize),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Comparison {
    AtMost,
    Less,
    AtLeast,
    Greater,
    Among,
    NotAmong,
}

/// An inner node, as a file has it.
pub(super) struct Branch {
    pub feature: usize,
    pub comparison: Comparison,
    /// One, unless it is a set.
    pub values: Vec<f64>,
    pub missing_is_true: bool,
    pub yes: Link,
    pub no: Link,
}

/// The keys up to `last`, and after those of the span before, go to `link`.
#[derive(Clone, Copy)]
struct Span {
    last: i64,
    link: Link,
}

/// A key above the threshold takes the second link.
#[derive(Clone, Copy)]
struct Test {
    feature: usize,
    nan_is_greatest: bool,
    threshold: i64,
    links: [Link; 2],
}

pub(super) struct Forest {
    /// The first test of each branch has that branch's position.
    tests: Vec<Test>,
    /// The two links of each test, then the roots. A sample's way down is a path among these.
    slots: Vec<Link>,
    keys: Keys,
}

/// The keys of f32 or of f64.
#[derive(Clone, Copy)]
struct Keys {
    dtype: DType,
    greatest: i64,
}

impl Keys {
    fn new(float: DType) -> Self {
        match float {
            DType::F64 => Self { dtype: DType::I64, greatest: i64::MAX },
            _ => Self { dtype: DType::I32, greatest: i32::MAX.into() },
        }
    }

    /// A float's magnitude, as bits, with its sign. So both zeros have the key 0.
    fn of_number(self, value: f64) -> i64 {
        let magnitude = match self.dtype {
            DType::I64 => value.abs().to_bits() as i64,
            _ => (value.abs() as f32).to_bits().into(),
        };
        if value < 0.0 { -magnitude } else { magnitude }
    }

    fn of_tensor(self, x: Value, nan_is_greatest: bool) -> Result<Value> {
        let bits = x.unary(Func::Bitcast(self.dtype))?;
        let magnitude = bits.and(self.greatest)?;
        let nan = if nan_is_greatest { self.greatest } else { -self.greatest };
        x.nan()?.select(nan, bits.less(0)?.select(magnitude.neg()?, magnitude)?)
    }

    /// Where a branch sends each key of a number, in ascending order.
    fn spans(self, branch: &Branch) -> Vec<Span> {
        let &Branch { comparison, yes, no, .. } = branch;
        let numbers = branch.values.iter().filter(|value| !value.is_nan());
        let keys =
            numbers.map(|&value| self.of_number(value)).sorted_unstable().dedup().collect_vec();
        let [below, equal, above] = match comparison {
            Comparison::NotAmong => [yes, no, yes],
            // Nothing compares with NaN.
            _ if keys.is_empty() => [no; 3],
            Comparison::AtMost => [yes, yes, no],
            Comparison::Less => [yes, no, no],
            Comparison::AtLeast => [no, yes, yes],
            Comparison::Greater => [no, no, yes],
            Comparison::Among => [no, yes, no],
        };
        let spans = keys.into_iter().flat_map(|key| [(key - 1, below), (key, equal)]);
        let spans = spans.chain([(self.greatest, above)]).map(|(last, link)| Span { last, link });
        // Neighbouring members have nothing between them, and spans of one link are one span.
        let spans = spans.dedup_by(|a, b| a.last == b.last);
        spans.coalesce(|a, b| if a.link == b.link { Ok(b) } else { Err((a, b)) }).collect()
    }
}

impl Forest {
    /// Trees over features of this dtype.
    pub fn new(branches: &[Branch], leaves: usize, dtype: DType) -> Result<Self> {
        let unset =
            Test { feature: 0, nan_is_greatest: false, threshold: 0, links: [Link::Leaf(0); 2] };
        let mut this =
            Self { tests: vec![unset; branches.len()], slots: Vec::new(), keys: Keys::new(dtype) };
        for (index, branch) in branches.iter().enumerate() {
            for link in [branch.yes, branch.no] {
                let (Link::Branch(at) | Link::Leaf(at)) = link;
                let count = if link == Link::Leaf(at) { leaves } else { branches.len() };
                ensure(at < count, "a link to a node of the trees", link)?;
            }
            let takes_yes = branch.missing_is_true || branch.comparison == Comparison::NotAmong;
            let missing = if takes_yes { branch.yes } else { branch.no };
            let mut spans = this.keys.spans(branch);
            let nan_is_greatest = spans.len() > 1 && spans[spans.len() - 1].link == missing;
            if spans.len() == 1 || !nan_is_greatest && spans[0].link != missing {
                spans.insert(0, Span { last: -this.keys.greatest, link: missing });
            }
            this.tests[index] =
                this.search(Test { feature: branch.feature, nan_is_greatest, ..unset }, &spans);
        }
        this.slots = this.tests.iter().flat_map(|test| test.links).collect();
        Ok(this)
    }

    /// The first test of a binary search among two or more spans, of the feature that `like` reads.
    fn search(&mut self, like: Test, spans: &[Span]) -> Test {
        let (low, high) = spans.split_at(spans.len() / 2);
        let links = [low, high].map(|half| match half {
            [only] => only.link,
            _ => {
                let test = self.search(like, half);
                self.tests.push(test);
                Link::Branch(self.tests.len() - 1)
            }
        });
        Test { threshold: low[low.len() - 1].last, links, ..like }
    }

    fn depth(&self, first_root: usize) -> Result<usize> {
        let mut level = self.slots[first_root..].to_vec();
        for depth in 0..=self.tests.len() {
            let tests = level.iter().filter_map(|&link| match link {
                Link::Branch(at) => Some(at),
                Link::Leaf(_) => None,
            });
            level = tests.unique().flat_map(|at| self.tests[at].links).collect();
            if level.is_empty() {
                return Ok(depth);
            }
        }
        Err(invalid("trees", format_args!("a cycle")))
    }

    /// The number of slots.
    pub fn len(&self) -> usize {
        self.slots.len()
    }

    /// The leaf in each slot that has one.
    pub fn leaves(&self) -> impl Iterator<Item = Option<usize>> {
        self.slots.iter().map(|&link| match link {
            Link::Leaf(leaf) => Some(leaf),
            Link::Branch(_) => None,
        })
    }

    /// The slot at which each sample ends from each root: `[samples, roots]`.
    pub fn reach<'a>(&mut self, x: Value<'a>, roots: &[Link]) -> Result<Value<'a>> {
        let builder = x.builder;
        let stray =
            roots.iter().find(|&&root| matches!(root, Link::Branch(at) if at >= self.tests.len()));
        ensure(stray.is_none(), "a root among the nodes", stray)?;
        let first_root = self.slots.len();
        self.slots.extend(roots);
        let width = self.tests.iter().map(|test| test.feature.saturating_add(1)).max().unwrap_or(1);
        let most = i32::MAX as usize / 2;
        ensure(width.max(self.slots.len()) <= most, "fewer than 2^30 features and nodes", width)?;
        builder.check("the number of features", x.dim(1)?, Relation::AtLeast, width)?;
        let mut copies = self.tests.iter().map(|test| test.nan_is_greatest).unique().collect_vec();
        copies.resize(copies.len().max(1), false);
        let keys = copies.iter().map(|&copy| self.keys.of_tensor(x.slice(1, 0, width)?, copy));
        let keys = builder.concat(&keys.collect::<Result<Vec<_>>>()?, 1)?;
        let fork = |(slot, &link): (usize, &Link)| match link {
            Link::Leaf(_) => (0, self.keys.greatest, slot as u32),
            Link::Branch(at) => {
                let Test { feature, nan_is_greatest, threshold, .. } = self.tests[at];
                let column = feature + width * usize::from(nan_is_greatest != copies[0]);
                (column as u32, threshold, 2 * at as u32)
            }
        };
        let (columns, thresholds, next): (Vec<_>, Vec<_>, Vec<_>) =
            self.slots.iter().enumerate().map(fork).collect();
        let roots = (first_root..self.slots.len()).map(|slot| slot as u32).collect();
        let mut operands =
            vec![keys, builder.constant(Tensor::vector(thresholds).cast(self.keys.dtype))?];
        for table in [columns, next, roots] {
            operands.push(builder.constant(Tensor::vector(table))?);
        }
        builder.emit(Op::Descend { depth: self.depth(first_root)? }, &operands)
    }
}
